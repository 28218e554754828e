//! The one token that is valid, and the sessions that earlier ones were exchanged for.

use std::collections::VecDeque;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use subtle::ConstantTimeEq;
use tokio::sync::Notify;

use crate::Error;

/// One more ends the oldest.
const MOST_SESSIONS: usize = 16;

pub(crate) struct Keys {
    token: Mutex<String>,
    sessions: Mutex<VecDeque<String>>,
    redeemed: Notify,
}

impl Keys {
    pub(crate) fn new() -> Result<Self, Error> {
        Ok(Self { token: Mutex::new(secret()?), sessions: Mutex::default(), redeemed: Notify::new() })
    }

    pub(crate) fn token(&self) -> String {
        self.token.lock().clone()
    }

    pub(crate) async fn redeemed(&self) {
        self.redeemed.notified().await;
    }

    /// Gives a session for the token, and replaces that. `None` for anything else.
    pub(super) fn redeem(&self, offered: &str) -> Result<Option<String>, Error> {
        let mut token = self.token.lock();
        if !is_same(&token, offered) {
            return Ok(None);
        }
        let (session, mut sessions) = (secret()?, self.sessions.lock());
        *token = secret()?;
        sessions.push_front(session.clone());
        sessions.truncate(MOST_SESSIONS);
        self.redeemed.notify_one();
        Ok(Some(session))
    }

    pub(super) fn is_session(&self, offered: &str) -> bool {
        self.sessions.lock().iter().any(|session| is_same(session, offered))
    }
}

fn is_same(secret: &str, offered: &str) -> bool {
    secret.as_bytes().ct_eq(offered.as_bytes()).into()
}

fn secret() -> Result<String, Error> {
    let bytes: [u8; 24] = ring::rand::generate(&SystemRandom::new()).map_err(|_| Error::Random)?.expose();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_once_and_is_no_session() {
        let keys = Keys::new().unwrap();
        let token = keys.token();
        for wrong in ["", &token[1..], &format!("{token}a")] {
            assert_eq!(keys.redeem(wrong).unwrap(), None);
        }
        assert!(!keys.is_session(&token) && !keys.is_session(""));
        let session = keys.redeem(&token).unwrap().unwrap();
        assert!(keys.is_session(&session) && !keys.is_session(&token));
        assert_eq!((keys.redeem(&token).unwrap(), keys.redeem(&session).unwrap()), (None, None));
    }

    #[test]
    fn the_oldest_session_gives_way() {
        let keys = Keys::new().unwrap();
        let sessions = Vec::from_iter((0..=MOST_SESSIONS).map(|_| keys.redeem(&keys.token()).unwrap().unwrap()));
        assert!(!keys.is_session(&sessions[0]) && sessions[1..].iter().all(|it| keys.is_session(it)));
    }
}
