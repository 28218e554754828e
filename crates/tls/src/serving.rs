//! A server's settings, chosen by what each client offers.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::ClientHello;
use rustls::{ConfigBuilder, Error, NamedGroup, ServerConfig, WantsVerifier};

use crate::crypto;

/// rustls takes P-384 whenever both sides have it. That costs ten times as much as X25519, and a round trip more,
/// since clients begin with X25519. So only a client that has nothing else is shown it.
#[derive(Clone)]
pub struct Serving {
    usual: Arc<ServerConfig>,
    with_p384: Arc<ServerConfig>,
}

impl Serving {
    /// `finish` is called for each choice of algorithms.
    pub fn new(finish: impl Fn(ConfigBuilder<ServerConfig, WantsVerifier>) -> ServerConfig) -> Result<Self, Error> {
        let config = |provider: Arc<CryptoProvider>| {
            let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            Ok::<_, Error>(Arc::new(finish(builder)))
        };
        let mut usual = CryptoProvider::clone(&crypto());
        usual.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        Ok(Self { usual: config(usual.into())?, with_p384: config(crypto())? })
    }

    /// The settings with which to answer `hello`.
    pub fn for_client(&self, hello: &ClientHello) -> Arc<ServerConfig> {
        let offered = hello.named_groups().unwrap_or_default();
        let is_usual = self.usual.crypto_provider().kx_groups.iter().any(|group| offered.contains(&group.name()));
        if is_usual { self.usual.clone() } else { self.with_p384.clone() }
    }
}
