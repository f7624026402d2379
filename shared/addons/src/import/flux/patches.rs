//! Post-renderers and `commonMetadata`, as `patches`.

use podless_helm::{
    matcher::PatchTarget,
    patches::{Parsed, Patch},
    records::Installed,
};
use serde_json::{Value, json};

use super::options::note_rest;
use crate::import::{
    entry::Entry,
    flux_api::{Image, Spec},
    text,
};

const NO_HOOKS: &str = "!helm.sh/hook";

pub fn add(spec: &Spec, installed: Option<&Installed>, entry: &mut Entry) {
    let renderers = || spec.post_renderers.iter().map(|renderer| &renderer.kustomize);
    let mut patches: Vec<_> = renderers().flat_map(|kustomize| kustomize.patches.clone()).collect();
    for kustomize in renderers() {
        note_rest("postRenderers.kustomize.", &kustomize.rest, entry);
        for image in &kustomize.images {
            let objects = installed.iter().flat_map(|installed| &installed.objects);
            let (before, name) = (patches.len(), &image.name);
            patches.extend(objects.filter_map(|object| pin_image(image, object)));
            entry.note(if patches.len() > before {
                format!("the image {name} is patched to what runs now, tag included, and not in hooks")
            } else {
                format!("not carried over: the post-renderer for the image {name}, which nothing runs")
            });
        }
    }
    if !spec.common_metadata.is_empty() {
        let mut patch = json!({"kind": "Any", "metadata": spec.common_metadata});
        patch["metadata"]["name"] = "any".into();
        patches.push(written(&patch, PatchTarget { name: ".*".into(), ..PatchTarget::default() }));
    }
    if spec.post_render_strategy == "nohooks" {
        for selector in patches.iter_mut().filter_map(|it| Some(&mut it.target.as_mut()?.annotation_selector)) {
            *selector = if selector.is_empty() { NO_HOOKS.into() } else { format!("{selector},{NO_HOOKS}") };
        }
    }
    for (index, patch) in patches.iter().enumerate() {
        if let Err(error) = Parsed::new(patch) {
            entry.note(format!("patches[{index}] must be mended: {error}"));
        } else if text::has_variable(&patch.patch) {
            entry.note(format!(
                "patches[{index}] has text that looks like a variable; write its $ as \\x24 in double quotes"
            ));
        }
    }
    entry.set("patches", patches);
}

/// The release has the image as Kustomize left it. A chart that moves the container fails the patch's test.
fn pin_image(image: &Image, object: &Value) -> Option<Patch> {
    let (wanted, mut operations) = (image.new_name.as_ref().unwrap_or(&image.name), Vec::new());
    for (path, container) in containers(object, "") {
        let rest = container["image"].as_str().and_then(|running| running.strip_prefix(wanted));
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@'])) {
            operations.push(json!({"op": "test", "path": format!("{path}/name"), "value": container["name"]}));
            operations.push(json!({"op": "replace", "path": format!("{path}/image"), "value": container["image"]}));
        }
    }
    let exactly = |text: &Value| text.as_str().unwrap_or_default().replace('.', r"\.");
    let (kind, name) = (exactly(&object["kind"]), exactly(&object["metadata"]["name"]));
    (!operations.is_empty()).then(|| written(&operations.into(), PatchTarget { kind, name, ..PatchTarget::default() }))
}

/// Each with its JSON Pointer.
fn containers<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let is_list = path.ends_with("/containers") || path.ends_with("/initContainers");
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    let fields =
        value.as_object().into_iter().flatten().map(|(name, it)| (name.replace('~', "~0").replace('/', "~1"), it));
    let inner = items.chain(fields).map(|(name, inner)| (format!("{path}/{name}"), inner));
    if is_list { inner.collect() } else { inner.flat_map(|(path, inner)| containers(inner, &path)).collect() }
}

fn written(patch: &Value, target: PatchTarget) -> Patch {
    Patch { patch: text::lines(patch).join("\n") + "\n", target: Some(target) }
}
