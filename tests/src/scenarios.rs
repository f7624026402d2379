//! Makes tests of scenarios.
//!
//! A scenario is an `async fn(&ControlPlane) -> Result<()>`. Those of one list share a control plane for each set of
//! CRDs, so each must keep to namespaces of its own.

/// Makes a test of each scenario, on our CRDs. The list gets a control plane of its own.
///
/// With `"RECONCILER", Played:` in place of `"RECONCILER":`, that control plane has a played node.
#[macro_export]
macro_rules! on_our_crds {
    ($reconciler:literal: $($scenarios:tt)+) => {
        $crate::on_our_crds!($reconciler, None: $($scenarios)+);
    };
    ($reconciler:literal, $nodes:ident: $($(#[$attribute:meta])? $scenario:ident),+ $(,)?) => {
        mod our_crds {
            $($crate::scenario!($(#[$attribute])? $scenario, module_path!(), $nodes, $crate::Crds::Ours($reconciler));)+
        }
    };
}

/// Makes two tests of each scenario: one on our CRDs, and one on the original project's.
///
/// The second runs only with `--full`, unless the scenario is marked `#[always]`. If it is marked `#[full]`, the first
/// also runs only with `--full`.
#[macro_export]
macro_rules! on_both_crds {
    ($reconciler:literal: $($(#[$mark:ident])? $scenario:ident),+ $(,)?) => {
        mod our_crds {
            $($crate::on_both_crds!(@ours $reconciler, $scenario $(, $mark)?);)+
        }
        mod original_crds {
            $($crate::on_both_crds!(@original $reconciler, $scenario $(, $mark)?);)+
        }
    };
    (@ours $reconciler:literal, $scenario:ident, full) => {
        $crate::scenario!(#[ignore = "runs with --full"] $scenario, "", None, $crate::Crds::Ours($reconciler));
    };
    (@ours $reconciler:literal, $scenario:ident $(, always)?) => {
        $crate::scenario!($scenario, "", None, $crate::Crds::Ours($reconciler));
    };
    (@original $reconciler:literal, $scenario:ident, always) => {
        $crate::scenario!($scenario, "", None, $crate::Crds::Original($reconciler));
    };
    (@original $reconciler:literal, $scenario:ident $(, full)?) => {
        $crate::scenario!(#[ignore = "runs with --full"] $scenario, "", None, $crate::Crds::Original($reconciler));
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! scenario {
    ($(#[$attribute:meta])? $scenario:ident, $group:expr, $nodes:ident, $crds:expr) => {
        #[test]
        $(#[$attribute])?
        fn $scenario() -> $crate::Result<()> {
            $crds.run($group, $crate::Nodes::$nodes, |plane| Box::pin(super::$scenario(plane)))
        }
    };
}
