//! Codecs, patches and OpenAPI for any Kubernetes object.
