//! Properties that span the codecs. Every input comes from a fixed seed, which a failure names.

mod generate;
mod hostile;
mod round_trip;
