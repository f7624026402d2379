//! An object or a kind, as someone types it.

use std::fmt;

use podless_core::{ObjectRef, Settings};
use podless_sets::{PACKAGES, cluster_key};

use crate::reconcilers::Reconcilers;

/// A kind as it was typed, and perhaps a name.
#[derive(Clone, Debug)]
pub struct ObjectName {
    kind: String,
    name: Option<String>,
}

impl ObjectName {
    /// `KIND/NAME`
    pub fn object(text: &str) -> Result<Self, &'static str> {
        Self::kind_or_object(text)
            .ok()
            .filter(|named| named.name.is_some())
            .ok_or("expected KIND/NAME, such as package/web")
    }

    pub fn kind_or_object(text: &str) -> Result<Self, &'static str> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        // `kubectl -o name` adds the group.
        let kind = kind.split('.').next().unwrap_or(kind);
        if kind.is_empty() || name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err("expected KIND or KIND/NAME, such as package/web");
        }
        Ok(Self { kind: kind.to_lowercase(), name: name.map(Into::into) })
    }

    /// As with kubectl, a kind may be typed in any case, in the plural, or by a short name.
    fn is_kind(&self, kind: &str, known: &Reconcilers) -> bool {
        let mut short = known.short_names(kind);
        let kind = kind.to_lowercase();
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        self.kind == kind || plurals.contains(&self.kind) || short.any(|name| *name == self.kind)
    }

    pub(super) fn matches(&self, object: &ObjectRef, known: &Reconcilers) -> bool {
        self.name.as_ref().is_none_or(|name| *name == object.name) && self.is_kind(&object.kind, known)
    }

    /// Whether the reconciler's records are worth reading. A reconciler that declares no kind may have any.
    pub(super) fn concerns(&self, reconciler: &str, known: &Reconcilers) -> bool {
        let watches = known.get(reconciler).map(|found| found.watches(&Settings::default())).unwrap_or_default();
        let is_for_set = reconciler == PACKAGES && self.is_kind(&cluster_key("", "").object.kind, known);
        watches.is_empty() || is_for_set || watches.iter().any(|watch| self.is_kind(&watch.resource.kind, known))
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name.as_deref().unwrap_or("*"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_may_be_typed_as_for_kubectl() {
        let known = Reconcilers::new(Vec::new());
        for (typed, kind, same) in [
            ("Package/web", "Package", true),
            ("packages/web", "Package", true),
            ("package.packages.eks.amazonaws.com/web.1", "Package", true),
            ("networkpolicies", "NetworkPolicy", true),
            ("pbc/dev", "PackageBundleController", true),
            ("pbc", "Package", false),
            ("package", "PackageBundle", false),
        ] {
            assert_eq!(ObjectName::kind_or_object(typed).unwrap().is_kind(kind, &known), same, "{typed}");
        }
        assert!(["web", "/web", "package/", "package/ns/web"].iter().all(|typed| ObjectName::object(typed).is_err()));
    }

    proptest::proptest! {
        #[test]
        fn an_object_comes_back_as_it_is_shown(text in "[aB.é/]{0,8}") {
            if let Ok(named) = ObjectName::object(&text) {
                assert_eq!(ObjectName::object(&named.to_string()).unwrap().to_string(), named.to_string());
            }
        }
    }
}
