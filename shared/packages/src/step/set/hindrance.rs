//! Why a set's Package cannot be written or deleted just now.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hindrance {
    #[error("it is paused")]
    Paused,
    #[error("it is being deleted")]
    Deleting,
    /// Only a Package that has its finalizer uninstalls anything when it is pruned.
    #[error("it is being made again first")]
    Remaking,
    #[error("{0} has not let go of its release yet")]
    Renaming(String),
    #[error("it needs {dependency}, and {hindrance}")]
    Behind { dependency: String, hindrance: Box<Self> },
    #[error("the CRD of Packages is not served yet")]
    CrdNotServed,
    #[error("the CRD {0} is being deleted")]
    CrdDeleting(String),
    #[error("the namespace {0} is being deleted")]
    NamespaceDeleting(String),
}

impl Hindrance {
    /// Whether it lasts until a person resumes a Package, so that looking again soon is pointless.
    pub fn is_pause(&self) -> bool {
        match self {
            Self::Behind { hindrance, .. } => hindrance.is_pause(),
            other => *other == Self::Paused,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_through_a_chain_of_dependencies() {
        let behind =
            |name: &str, hindrance| Hindrance::Behind { dependency: name.into(), hindrance: Box::new(hindrance) };
        let chain = behind("api", behind("db", Hindrance::Paused));
        assert_eq!(chain.to_string(), "it needs api, and it needs db, and it is paused");
        assert!(chain.is_pause() && !behind("db", Hindrance::Deleting).is_pause());
    }
}
