//! Properties that span the codecs. Every input comes from a fixed seed, which a failure names.

pub(crate) mod generate;
mod hostile;
mod round_trip;
