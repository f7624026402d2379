//! Plays what a control plane lacks without machines: the kubelets, the scheduler, a storage driver and a load balancer.
//!
//! No container runs. The player reports what a kubelet would report, and Kubernetes' own controllers do the rest. A
//! word in a pod's image or in the annotation [`ANNOTATION`] chooses what happens to the pod.
//! `docs/start/sandbox.md` lists the words, and what is not played.
//!
//! The module `decide` has no clock and makes no call. The module `player` watches the cluster and does the writing.

mod decide;
mod player;

pub use decide::{ANNOTATION, ended};
pub use player::{NODE, Player, connect};

/// The address of every node, pod and load balancer. Whoever dials one stays on this machine.
const ADDRESS: &str = "127.0.0.1";
