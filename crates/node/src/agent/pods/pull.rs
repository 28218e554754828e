//! Getting a container's image, as its pull policy says.

use setpoint_reconcile::Note;
use setpoint_runtime::{Error, Image};
use tokio::time::Instant;

use super::member::Member;
use super::memory::{Failure, SLOW};
use super::steps::Job;

const INVALID_NAME: &str = "InvalidImageName";
const NEVER: &str = "ErrImageNeverPull";

impl Job {
    /// Dropping the future abandons a pull.
    pub(super) async fn image(&self, member: &Member) -> Result<Image, Failure> {
        let (name, policy) = (&member.spec.image, member.spec.image_pull_policy.as_str());
        let present = self.shared.context.images.find(name).await.map_err(|error| {
            let reason = if matches!(error, Error::Refused(_)) { INVALID_NAME } else { "ImageInspectError" };
            self.tell(member, Note::warning, "InspectFailed", format!("Failed to inspect image {name:?}: {error}"));
            Failure::new(reason, error)
        })?;
        match (present, policy) {
            (Some(image), "Never" | "IfNotPresent") => {
                self.tell(
                    member,
                    Note::normal,
                    "Pulled",
                    format!("Container image {name:?} already present on machine"),
                );
                Ok(image)
            }
            (None, "Never") => {
                let message = format!("Container image {name:?} is not present with pull policy of Never");
                self.tell(member, Note::warning, NEVER, message.clone());
                Err(Failure::new(NEVER, message))
            }
            _ => self.pull(member).await,
        }
    }

    async fn pull(&self, member: &Member) -> Result<Image, Failure> {
        let (name, images) = (&member.spec.image, &self.shared.context.images);
        let credentials = self.shared.launcher.credentials(&self.pod, name).await;
        self.tell(member, Note::normal, "Pulling", format!("Pulling image {name:?}"));
        let _turn = self.shared.pulls.acquire().await;
        let began = Instant::now();
        let mut pulled = images.pull(name, credentials.first()).await;
        for credential in credentials.iter().skip(1) {
            if pulled.is_err() {
                pulled = images.pull(name, Some(credential)).await;
            }
        }
        match pulled {
            Ok(image) => {
                let (took, bytes) = (began.elapsed(), image.bytes);
                let message = format!("Successfully pulled image {name:?} in {took:.0?}. Image size: {bytes} bytes.");
                self.tell(member, Note::normal, "Pulled", message);
                Ok(image)
            }
            Err(error) => {
                self.tell(member, Note::warning, "Failed", format!("Failed to pull image {name:?}: {error}"));
                Err(Failure { back_off: SLOW, ..Failure::new(Failure::PULL, error) })
            }
        }
    }
}
