//! The PEM texts in a request.

use x509_parser::certificate::X509Certificate;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

/// What is wrong with a PEM text.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("must be PEM, with the label {0}")]
    NotPem(&'static str),
    #[error("its PEM block is not a {0}")]
    Malformed(&'static str),
    #[error("its signature is not by its own key")]
    Forged,
    #[error("its key must be RSA of 2048 to 8192 bits, Ed25519, or P-256 or P-384 signing with SHA-256 or SHA-384")]
    UnknownAlgorithm,
}

/// Checks that the first block is a PKCS #10 request, signed by the key that it names.
pub(super) fn check_request(text: &[u8]) -> Result<(), Flaw> {
    const LABEL: &str = "CERTIFICATE REQUEST";
    let der = blocks(text, LABEL).next().unwrap_or(Err(Flaw::NotPem(LABEL)))?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&der) else { return Err(Flaw::Malformed(LABEL)) };
    request.verify_signature().map_err(|error| match error {
        X509Error::SignatureUnsupportedAlgorithm => Flaw::UnknownAlgorithm,
        _ => Flaw::Forged,
    })
}

/// Checks that there are blocks, and that each is a certificate.
pub(super) fn check_chain(text: &[u8]) -> Result<(), Flaw> {
    const LABEL: &str = "CERTIFICATE";
    let mut blocks = blocks(text, LABEL).peekable();
    blocks.peek().ok_or(Flaw::NotPem(LABEL))?;
    blocks.try_for_each(|der| X509Certificate::from_der(&der?).map(drop).map_err(|_| Flaw::Malformed(LABEL)))
}

fn blocks(text: &[u8], label: &'static str) -> impl Iterator<Item = Result<Vec<u8>, Flaw>> {
    // The reader's own label stops at the first space.
    let header = format!("-----BEGIN {label}-----");
    let headers = text.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"-----BEGIN "));
    headers.zip(Pem::iter_from_buffer(text)).map(move |(line, block)| match block {
        Ok(block) if line.trim_ascii_end() == header.as_bytes() => Ok(block.contents),
        _ => Err(Flaw::NotPem(label)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rcgen::{CertificateParams, KeyPair};

    use super::*;

    fn request_and_certificate() -> (String, String) {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        (params.serialize_request(&key).unwrap().pem().unwrap(), params.self_signed(&key).unwrap().pem())
    }

    #[test]
    fn each_text_must_hold_its_own_sort_of_block() {
        let (request, certificate) = request_and_certificate();
        check_request(request.as_bytes()).unwrap();
        check_chain(format!("leaf\n{certificate}root\n{certificate}").as_bytes()).unwrap();
        assert!(matches!(check_request(certificate.as_bytes()), Err(Flaw::NotPem(_))));
        assert!(matches!(check_chain(format!("{certificate}{request}").as_bytes()), Err(Flaw::NotPem(_))));
        assert!(matches!(check_chain(request.replace(" REQUEST", "").as_bytes()), Err(Flaw::Malformed(_))));
        assert!(matches!(check_chain(b"text"), Err(Flaw::NotPem(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

        #[test]
        fn a_request_that_was_altered_is_refused(place in 45usize..220, byte: u8) {
            let mut text = request_and_certificate().0.into_bytes();
            let was = std::mem::replace(&mut text[place], byte);
            prop_assume!(was != byte && was != b'\n');
            prop_assert!(check_request(&text).is_err());
        }
    }
}
