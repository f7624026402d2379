//! What the mirror has of a set's charts, and what it lacks.

use podless_core::util::digest_of;
use podless_helm::registry::Address;

use super::fetch::Found;
use crate::charts::{Artifact, Client, Error, has_same_files};

/// The charts that are still to be pushed, each with its tag.
#[derive(Default)]
pub struct Unmirrored(Vec<(Address, String, Artifact)>);

impl Unmirrored {
    /// The address and the digest that the chart has in the mirror, or will have. No tag is ever moved.
    pub async fn place(&mut self, mirror: &str, found: &Found, client: &Client) -> Result<(String, String), Error> {
        let address = Address::parse(mirror, &found.metadata.name.to_lowercase())?;
        let (artifact, version) = (Artifact::chart(&found.chart)?, found.metadata.version.replace('+', "_"));
        let (url, digest, content) = (format!("oci://{address}"), artifact.digest(), digest_of(&found.chart.archive));
        let suffixed = format!("{version}-sha256-{}", &content[content.len() - 12..]);
        for tag in [&version, &suffixed] {
            match self.0.iter().find(|(place, taken, _)| *place == address && taken == tag) {
                Some((.., planned)) if planned.digest() == digest => return Ok((url, digest)),
                Some(_) => continue,
                None => {}
            }
            match client.published(&address, tag).await? {
                Some((digest, archive)) if has_same_files(&archive, &found.chart.archive).unwrap_or(false) => {
                    return Ok((url, digest));
                }
                Some(_) => {}
                None => {
                    self.0.push((address, tag.clone(), artifact));
                    return Ok((url, digest));
                }
            }
        }
        Err(Error::Taken(format!("{address}:{suffixed}")))
    }

    pub fn lacks(&self, digest: &str) -> bool {
        self.0.iter().any(|(.., artifact)| artifact.digest() == digest)
    }

    pub fn archives(&self) -> Vec<(String, &[u8])> {
        self.0.iter().map(|(.., artifact)| (artifact.digest(), artifact.layer())).collect()
    }

    pub async fn push(&self, client: &Client) -> Result<(), Error> {
        for (address, tag, artifact) in &self.0 {
            client.push(address, std::slice::from_ref(tag), artifact).await?;
        }
        Ok(())
    }
}
