//! What some tests need that cannot be fetched. A test's name says what it needs, so that it can be left out.

use std::path::PathBuf;

use crate::{argo_cd, charts, on_path, released, upstream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The test's name ends in `_in_a_browser`.
    Browser,
    /// The test's name ends in `_upstream`, or it is in a module `original_crds`.
    Upstream,
    /// The test's name ends in `_from_the_last_release`.
    Released,
    /// The test's name ends in `_on_public_charts`.
    Charts,
    /// The test's name ends in `_samples_of_argo_cd`.
    ArgoCd,
}

impl Need {
    pub const ALL: [Self; 5] = [Self::Browser, Self::Upstream, Self::Released, Self::Charts, Self::ArgoCd];

    /// Whether the test of this full name has the need.
    pub fn applies_to(self, test: &str) -> bool {
        match self {
            Self::Browser => test.ends_with("_in_a_browser"),
            Self::Upstream => test.ends_with("_upstream") || test.contains("original_crds::"),
            Self::Released => test.ends_with("_from_the_last_release"),
            Self::Charts => test.ends_with("_on_public_charts"),
            Self::ArgoCd => test.ends_with("_samples_of_argo_cd"),
        }
    }

    pub fn is_met(self) -> bool {
        match self {
            Self::Browser => browser().is_some(),
            Self::Upstream => upstream().is_some(),
            Self::Released => released().is_some(),
            Self::Charts => charts().is_some(),
            Self::ArgoCd => argo_cd().is_some(),
        }
    }

    /// What is wrong if the need is not met.
    pub fn lack(self) -> &'static str {
        match self {
            Self::Browser => {
                "chromium or chromedriver is not on PATH (on Debian, install chromium and chromium-driver)"
            }
            Self::Upstream => "PODLESS_UPSTREAM does not name a folder with the original projects' files",
            Self::Released => "PODLESS_RELEASED does not name the last release's podless",
            Self::Charts => "PODLESS_CHARTS does not name a folder of public charts",
            Self::ArgoCd => "PODLESS_ARGO_CD does not name a checkout of Argo CD",
        }
    }
}

pub struct Browser {
    pub chromium: PathBuf,
    pub driver: PathBuf,
}

/// conda-forge has no Chromium, so it has to be on `PATH`.
pub fn browser() -> Option<Browser> {
    let chromium = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path)?;
    Some(Browser { chromium, driver: on_path("chromedriver")? })
}
