//! How back ends are reached.

/// How the server reaches aggregated APIs, and webhooks behind Services.
#[derive(Clone, Debug, Default)]
pub struct Aggregation {
    /// Whether a Service is called at one of its ready endpoints, and not at its cluster IP.
    pub routes_to_endpoints: bool,
}
