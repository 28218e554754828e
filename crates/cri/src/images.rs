//! The runtime's images.

use std::time::Duration;

use setpoint_image::Reference;
use setpoint_runtime::{Credential, Error, Image, Images, async_trait};

use crate::grpc::{Code, Status, unless_gone};
use crate::{Cri, messages as cri, states};

const LONGEST_PULL: Duration = Duration::from_secs(3600);

#[async_trait]
impl Images for Cri {
    async fn find(&self, name: &str) -> Result<Option<Image>, Error> {
        // An ID has the form of a name too.
        name.parse::<Reference>()?;
        let reply = unless_gone(self.client.call(cri::ImageStatusRequest { image: spec(name) }).await);
        Ok(reply.map_err(not_the_name)?.and_then(|reply| reply.image).map(states::image))
    }

    async fn pull(&self, name: &str, credential: Option<&Credential>) -> Result<Image, Error> {
        name.parse::<Reference>()?;
        let auth = credential.cloned().map(|Credential { username, password, identity_token, registry_token }| {
            cri::AuthConfig { username, password, identity_token, registry_token }
        });
        let pulled = self.client.call_within(LONGEST_PULL, cri::PullImageRequest { image: spec(name), auth }).await;
        let found = self.find(&pulled.map_err(not_the_name)?.image_ref).await?;
        found.ok_or_else(|| Error::Failed(format!("the image {name} was removed as soon as it was pulled")))
    }

    async fn list(&self) -> Result<Vec<Image>, Error> {
        let (listed, status) = tokio::try_join!(
            self.client.call(cri::ListImagesRequest {}),
            self.client.call(cri::StatusRequest { verbose: true })
        )?;
        // Older versions of containerd do not pin the image that every sandbox needs.
        let pause = states::detail(&status.info, "config", "sandboxImage");
        let pause = pause.and_then(|name| Some(name.as_str()?.parse::<Reference>().ok()?.to_string()));
        let is_pause = |image: &Image| image.tags.iter().chain(&image.digests).any(|name| Some(name) == pause.as_ref());
        let images = listed.images.into_iter().map(states::image);
        Ok(images.map(|image| Image { pinned: image.pinned || is_pause(&image), ..image }).collect())
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        unless_gone(self.client.call(cri::RemoveImageRequest { image: spec(id) }).await)?;
        Ok(())
    }
}

fn spec(name: &str) -> Option<cri::ImageSpec> {
    Some(cri::ImageSpec { image: name.to_owned(), user_specified_image: name.to_owned() })
}

/// [`Error::Refused`] would say that the name is not valid, and it is.
fn not_the_name(status: Status) -> Error {
    if status.code == Code::Unavailable { status.into() } else { Error::Failed(status.message) }
}
