//! Whether a bundle may be used.

use kube::ResourceExt;
use podless_core::{
    Setting, Settings,
    settings::{self, Declared, SettingError},
};

use crate::{
    bundle::PackageBundle,
    name::BundleName,
    signature::{SignatureError, verify},
};

pub const PUBLIC_KEY: Setting<String> = Setting::new(
    "EKSA_PUBLIC_KEY",
    "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAELSnBPQf4H/GFb6yl6smKB9wwuKnD4goGHQYwg9+yQ1YusQNqZPn/QkVZnWCzJbZ/pksmpkno6dSzb/Hq+dBAMA==",
    settings::text,
    "The public key that every bundle must be signed with",
)
.expected("Set EKSA_PUBLIC_KEY, or the stack's EksaPublicKey, to the text of podless.pub.");
pub const CONTROLLER_VERSION: Setting<String> = Setting::new(
    "CONTROLLER_VERSION",
    "development",
    settings::text,
    "The version that a bundle's minControllerVersion is held against. The default satisfies any",
);

/// What this deployment expects of a bundle.
pub struct Trust {
    public_key: String,
    /// The remedy, if nobody has set the key.
    key_unset: Option<&'static str>,
    controller_version: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("bundle {name} needs controller version {needed} or later")]
    TooNew { name: String, needed: String },
    #[error("package {name} failed validation with error: {reason}")]
    Invalid { name: String, reason: String },
    #[error("{refusal}; EKSA_PUBLIC_KEY is not set")]
    KeyUnset { refusal: Box<Self>, remedy: &'static str },
}

impl Refusal {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::TooNew { .. } => "Activate a bundle that this CONTROLLER_VERSION satisfies, or raise that setting.",
            Self::KeyUnset { remedy, .. } => remedy,
            Self::Invalid { .. } => {
                "Build and sign the bundle again, with the key whose public half is EKSA_PUBLIC_KEY."
            }
        }
    }
}

/// The checks that need nothing but the bundle and a public key.
pub fn check(bundle: &PackageBundle, public_key: &str) -> Result<(), Refusal> {
    let name = bundle.name_any();
    let reason = match BundleName::parse(&name) {
        None => Err(format!("Invalid bundle name (should be in the format vx-xx-xxxx where x is a digit): {name}")),
        Some(_) => verify(bundle, public_key).map_err(|error| error.to_string()),
    };
    reason.map_err(|reason| Refusal::Invalid { name, reason })
}

impl Trust {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            public_key: settings.get(&PUBLIC_KEY)?,
            key_unset: PUBLIC_KEY.remedy_if_unset(settings),
            controller_version: settings.get(&CONTROLLER_VERSION)?,
        })
    }

    /// Whether the bundle may be stored.
    pub fn check_origin(&self, bundle: &PackageBundle) -> Result<(), Refusal> {
        check(bundle, &self.public_key).map_err(|refusal| match (self.key_unset, verify(bundle, &self.public_key)) {
            (Some(remedy), Err(SignatureError::Invalid(_) | SignatureError::KeyNotPkix)) => {
                Refusal::KeyUnset { refusal: Box::new(refusal), remedy }
            }
            _ => refusal,
        })
    }

    /// Whether anything may be installed from the bundle. Its status is not taken on trust, since it may lag.
    pub fn check_usable(&self, bundle: &PackageBundle) -> Result<(), Refusal> {
        let needed = &bundle.spec.min_controller_version;
        if !satisfies(&self.controller_version, needed) {
            return Err(Refusal::TooNew { name: bundle.name_any(), needed: needed.clone() });
        }
        self.check_origin(bundle)
    }
}

/// A malformed version is below every other.
fn satisfies(ours: &str, needed: &str) -> bool {
    let parse = |text: &str| {
        let text = text.strip_prefix('v')?.split('+').next()?;
        ["", ".0", ".0.0"].iter().find_map(|missing| semver::Version::parse(&format!("{text}{missing}")).ok())
    };
    ours == "development" || parse(ours) >= parse(needed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_semver() {
        for (ours, needed, satisfied) in [
            ("v2.2.2", "v2.2.3", false),
            ("v2.2.2", "v2.2.2+later-build", true),
            ("v2.2.2", "", true),
            ("v2.10.0", "v2.9", true),
            ("v2.2.2-rc.1", "v2.2.2", false),
            ("v2.2.2", "9.9.9", true),
            ("nonsense", "v0.0.1", false),
            ("nonsense", "other nonsense", true),
            ("development", "v99.0.0", true),
        ] {
            assert_eq!(satisfies(ours, needed), satisfied, "{ours} for {needed}");
        }
    }
}
