//! A generated chart, and the edits that lead to its next version.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::{
    hooks::Hook,
    objects::{Item, KINDS, Kind, deployment_spec},
    pick,
};

/// What Helm tells a template, and what `lookup` finds. The password is made once, and then read back.
const FACTS: &str = r#"apiVersion: v1
kind: ConfigMap
metadata:
  name: facts
data:
  revision: {{ .Release.Revision | quote }}
  verb: {{ .Release.IsInstall }}-{{ .Release.IsUpgrade }}
  release: {{ .Release.Service }} {{ .Release.Namespace }} {{ .Release.Name }}
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
  kinds: {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}-{{ .Capabilities.APIVersions.Has "absent.example.com/v1" }}
  given: {{ dig "data" "text" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "given") | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  name: password
data:
  {{- $new := printf "made-in-%d" .Release.Revision | b64enc }}
  password: {{ dig "data" "password" $new (lookup "v1" "Secret" .Release.Namespace "password") }}
"#;

const NOTES: &str =
    "Revision {{ .Release.Revision }} of {{ .Chart.Name }} {{ .Chart.Version }} is {{ .Values.colour }}.\n";

#[derive(Clone, Default)]
pub struct Design {
    items: Vec<Item>,
    hooks: BTreeMap<u32, Hook>,
    has_notes: bool,
}

/// The generator's state that outlasts a design which is given up.
pub struct Source {
    pub random: Rng,
    /// The last number that an item or a hook was given. No name is used twice.
    last: u32,
}

impl Source {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), last: 0 }
    }

    pub fn number(&mut self) -> u32 {
        self.last += 1;
        self.last
    }
}

impl Design {
    pub fn new(source: &mut Source) -> Self {
        let mut design = Self { has_notes: source.random.bool(), ..Self::default() };
        for _ in 0..6 {
            design.add_item(source, &Self::default());
            design.add_hook(source);
        }
        design
    }

    /// Makes a few edits. `deployed` is the design that was last installed in full.
    pub fn edit(&mut self, source: &mut Source, deployed: &Self, will_fail: bool) {
        for _ in 0..source.random.u8(2..7) {
            let item = source.random.choice(0..self.items.len());
            let hook = source.random.choice(self.hooks.keys().copied().collect::<Vec<_>>());
            match (source.random.u8(..12), item, hook) {
                (0..=3, Some(item), _) => self.items[item].change(&mut source.random),
                (4 | 5, Some(item), _) if !(will_fail && self.items[item].goes_slowly()) => {
                    let dropped = self.items.remove(item);
                    self.items.retain(|item| item.kind != Kind::Resource(dropped.number));
                }
                (6, _, Some(hook)) => drop(self.hooks.entry(hook).and_modify(|hook| hook.change(&mut source.random))),
                (7, _, Some(hook)) => drop(self.hooks.remove(&hook)),
                (8, ..) => self.add_hook(source),
                _ => self.add_item(source, deployed),
            }
        }
        self.has_notes ^= source.random.u8(..4) == 0;
    }

    fn add_hook(&mut self, source: &mut Source) {
        let number = source.number();
        self.hooks.insert(number, Hook::new(&mut source.random, number));
    }

    fn add_item(&mut self, source: &mut Source, deployed: &Self) {
        // Helm refuses a resource whose CRD is among the templates, until an earlier revision has installed that CRD.
        let is_served = |crd: &&Item| match crd.kind {
            Kind::CrdInTemplates => deployed.items.iter().any(|item| item.number == crd.number),
            kind => kind == Kind::CrdInFolder,
        };
        let resources = self.items.iter().filter(is_served).flat_map(|crd| [Kind::Resource(crd.number); 6]);
        let (kinds, number): (Vec<_>, _) = (KINDS.into_iter().chain(resources).collect(), source.number());
        let kind = pick(&mut source.random, &kinds);
        self.items.push(Item::new(&mut source.random, kind, number));
    }

    /// The text of each path. `selector` is that of the Deployment `app`, and cannot be changed once it is installed.
    pub fn files(&self, namespace: &str, selector: &str) -> BTreeMap<String, String> {
        let spec = deployment_spec(selector, &json!({"name": "app", "image": "app"}));
        let app = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": spec});
        let hook =
            |(number, hook): (&u32, &Hook)| (format!("templates/hook-{number}.yaml"), format!("{:#}", hook.template()));
        let mut files: BTreeMap<_, _> = self.items.iter().map(|item| item.file(namespace)).collect();
        files.extend(self.hooks.iter().map(hook));
        files
            .extend([("templates/facts.yaml".into(), FACTS.into()), ("templates/app.yaml".into(), format!("{app:#}"))]);
        files.extend(self.has_notes.then(|| ("templates/NOTES.txt".into(), NOTES.into())));
        files
    }
}
