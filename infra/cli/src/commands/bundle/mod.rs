//! `podless bundle`: from a short list of charts to a signed catalogue in a registry.

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Subcommand;
use kube::ResourceExt;
use podless_bundles::PrivateKey;
use podless_helm::registry::Address;

use crate::{args::read_text, output::print};

mod build;
mod files;
mod list;
mod publish;
mod registry;
mod sources;

use files::{private_key, read, text_of, write};
use publish::Publication;
use registry::RegistryArgs;

#[derive(Subcommand)]
pub enum BundleCommand {
    /// Make a key pair, as NAME.key and NAME.pub. The second is the setting `EKSA_PUBLIC_KEY`
    Keygen {
        #[arg(default_value = "podless")]
        name: PathBuf,
    },
    /// Make bundles from a list of charts, and mirror the charts that are in no OCI registry
    Build(build::BuildArgs),
    /// Sign bundles in place
    Sign {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Push signed bundles, each under its name and as the latest for its Kubernetes version
    Push {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The bundle controller's `defaultRegistry`
        #[arg(long, value_name = "HOST/PATH")]
        registry: String,
        /// The bundle controller's `bundleRepository`
        #[arg(long, value_name = "NAME", default_value = list::BUNDLE_REPOSITORY)]
        repository: String,
        #[command(flatten)]
        access: RegistryArgs,
    },
    /// Check a bundle's name and signature
    Verify {
        file: PathBuf,
        /// The public key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
}

impl BundleCommand {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Keygen { name } => keygen(&name),
            Self::Build(build) => build.execute().await,
            Self::Sign { files, key } => {
                let key = private_key(&key)?;
                files.iter().try_for_each(|file| {
                    let mut bundle = read(file)?;
                    key.sign(&mut bundle).with_context(|| format!("signing {}", file.display()))?;
                    write(file, &text_of(&bundle))?;
                    Ok(print(&format!("signed {}", file.display()))?)
                })
            }
            Self::Push { files, registry, repository, access } => {
                let bundles = files.iter().map(|file| read(file)).collect::<Result<Vec<_>, _>>()?;
                let (client, address) = (access.client()?, Address::parse(&registry, &repository)?);
                Publication::check(&client, address, &bundles, access.force).await?.push(&client).await
            }
            Self::Verify { file, key } => {
                let bundle = read(&file)?;
                podless_bundles::check(&bundle, &read_text(&key)?)?;
                Ok(print(&format!("{}: the signature holds", bundle.name_any()))?)
            }
        }
    }
}

fn keygen(name: &Path) -> anyhow::Result<()> {
    let (key, private, public) =
        (PrivateKey::generate(), name.with_added_extension("key"), name.with_added_extension("pub"));
    for path in [&private, &public] {
        ensure!(!path.exists(), "{} exists, and a key is never overwritten; give another name", path.display());
    }
    for (path, text, mode) in [(&private, key.to_pem()?, 0o600), (&public, key.public_key()? + "\n", 0o644)] {
        let file = fs::File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(print(&format!("wrote {}, which is secret, and {}", private.display(), public.display()))?)
}
