//! Aggregated APIs: groups that another server serves, behind this one's door.

mod settings;

pub use settings::Aggregation;
