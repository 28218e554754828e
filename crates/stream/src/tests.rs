//! Clients and servers, against each other.
