//! The client, caches, queues and driver that Setpoint's controllers share.
