//! Settings that follow their file. It is looked at on use, so an idle server runs no timer for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config_file::{ConfigError, ConfigFile};

/// The file is read at most this often.
const PAUSE: Duration = Duration::from_secs(1);

type Load<T> = Box<dyn Fn(&ConfigFile, Option<&T>) -> Result<T, ConfigError> + Send + Sync>;

/// What was made of the last version of a file that was sound.
pub(crate) struct Reloaded<T> {
    file: ConfigFile,
    load: Load<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    /// `None` if the file could not be read.
    content: Option<Vec<u8>>,
    read_at: Instant,
}

impl<T> Reloaded<T> {
    /// `load` is also given the value that it replaces.
    pub(crate) fn new(
        file: ConfigFile,
        load: impl Fn(&ConfigFile, Option<&T>) -> Result<T, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        // The content first: if it changes in between, it is only loaded once more.
        let state = State { content: Some(file.read()?), value: load(&file, None)?.into(), read_at: Instant::now() };
        Ok(Self { file, load: Box::new(load), state: Mutex::new(state) })
    }

    pub(crate) fn get(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= PAUSE {
            let content = self.file.read().ok();
            if content != state.content {
                match (self.load)(&self.file, Some(&state.value)) {
                    Ok(value) => {
                        tracing::info!("{} has changed, and is in use", self.file.path.display());
                        state.value = value.into();
                    }
                    Err(error) => tracing::warn!("{error}; keeping the settings from before"),
                }
            }
            (state.content, state.read_at) = (content, Instant::now());
        }
        state.value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sound_change_counts_after_a_pause_and_a_broken_one_never() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1").unwrap();
        let reloaded = Reloaded::new(ConfigFile::new("--sample", file.path()), |file, _| file.document()).unwrap();
        for (text, before, after) in [("2", 1, 2), ("[", 2, 2), ("3", 2, 3)] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(*reloaded.get(), before);
            tokio::time::advance(PAUSE).await;
            assert_eq!(*reloaded.get(), after);
        }
    }
}
