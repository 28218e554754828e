//! The protocols of exec, attach and port-forward, over SPDY and WebSocket.
