//! The fields of a set's file. Editors and the reader go by the same schema.

use podless_rollouts::policy::MAX_FAILED;
use podless_sets::{notification::Event, package::PackageSpec};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub const MAX_ADDONS: usize = 200;
pub const MAX_WAVES: usize = 50;
const MAX_RECEIVERS: usize = 10;

/// JSON Schema has no keywords for variables and selectors, so podless adds its own, which editors ignore.
pub const TAKES_VARIABLES: &str = "x-takes-variables";
pub const IS_SELECTOR: &str = "x-label-selector";

/// Fields of a Package's spec that podless fills in, each with the field of the file that it comes from.
pub const DERIVED: [(&str, &str); 4] =
    [("packageName", "chart"), ("packageVersion", "version"), ("config", "values"), ("targetNamespace", "namespace")];

/// A JSON Schema for editors. It takes a set's file, and also a file that one includes.
pub fn schema() -> Value {
    let mut schema = of_set();
    let is_included = json!({"required": ["addons"], "maxProperties": 1});
    schema["anyOf"] = json!([{"required": ["name", "addons"]}, {"required": ["name", "include"]}, is_included]);
    schema["required"] = json!([]);
    (schema["$schema"], schema["title"]) =
        (json!("http://json-schema.org/draft-07/schema#"), json!("A set of add-ons"));
    schema
}

pub fn of_included() -> Value {
    object(&["addons"], json!({"addons": addons()}))
}

pub fn of_set() -> Value {
    let mut defaults = object(&[], addon_fields());
    defaults["description"] =
        json!("Fields for every add-on to which they can apply. Its values come before the add-on's own.");
    object(
        &["name"],
        json!({
            "name": text("The set's name. A stack may hold several sets."),
            "include": {
                "description": "Files or patterns, each with more `addons`. The paths in one are relative to it.",
                "type": ["array", "string"], "items": {"type": "string"},
            },
            "defaults": defaults,
            "addons": addons(),
            "mirror": text("An OCI registry to which `apply` copies every chart, such as `oci://registry.example.com/charts`."),
            "waves": {
                "description": "A cluster is in the first wave that matches it. The default is one wave, called `all`.",
                "type": "array", "minItems": 1, "maxItems": MAX_WAVES, "items": wave(),
            },
            "deadline": text("The time for one cluster, from its start. The default is `30m`."),
            "onFailure": {
                "description": "What follows a failure. The default is `halt`.", "type": "string", "enum": ["halt", "rollback"],
            },
            "notify": {
                "description": "Who is told of rollouts, health and drift.",
                "type": "array", "maxItems": MAX_RECEIVERS, "items": receiver(),
            },
        }),
    )
}

fn addons() -> Value {
    let mut fields = addon_fields();
    let mut layer = object(&["clusters"], fields.clone());
    layer["properties"]["clusters"] = selector("The override is for these clusters.");
    fields["overrides"] =
        json!({"description": "Each that matches is merged on top, in order.", "type": "array", "items": layer});
    json!({
        "description": "Each becomes a Package and a Helm release of that name, on each cluster that it selects.",
        "type": "object", "maxProperties": MAX_ADDONS, "additionalProperties": object(&[], fields),
    })
}

fn addon_fields() -> Value {
    let optional = json!({"description": "Whether the file may be absent.", "type": "boolean"});
    let mut values_file = object(&["path"], json!({"path": text("A file of Helm values."), "optional": optional}));
    values_file["type"] = json!(["string", "object"]);
    let mut fields = package_fields();
    let own = json!({
        "chart": text("An `oci://` address, a name in `repository`, an archive's URL, or the path of a folder or an archive."),
        "repository": text("The URL of a chart repository, or an `oci://` address under which the chart is."),
        "version": {"description": "A version, or a range as Helm reads it. The default is the newest stable one.", "type": ["string", "number"]},
        "manifests": {
            "description": "In place of `chart`: plain YAML, installed as a release. It is a file, a folder or an HTTPS address, or a list of them.",
            "type": ["string", "array"], "minItems": 1, "items": {"type": "string"},
        },
        "kustomize": text("In place of `chart`: a folder that Kustomize builds. The result is treated as `manifests`."),
        "kustomization": kustomization(),
        "substitute": mapping("With `kustomize`: the values of Flux's `${NAME}` variables, which are replaced after the build."),
        "namespace": text("Where the release goes. It is created if absent. The default is the add-on's name."),
        "clusters": selector("The default is all clusters."),
        "valuesFiles": {"description": "Files of Helm values, merged in order.", "type": "array", "items": values_file},
        "values": {"description": "Helm values, merged over `valuesFiles`. Secrets belong in `valuesFrom`.", "type": "object"},
        "dependsOn": texts("Add-ons of this file that must be ready first."),
    });
    fields.extend(own.as_object().cloned().unwrap_or_default());
    let mut fields = Value::Object(fields);
    fields["wait"]["default"] = json!(true);
    let reference = &mut fields["valuesFrom"]["items"]["properties"];
    // podless fills in the version.
    reference.as_object_mut().map(|fields| fields.remove("version"));
    allow_variables(&mut reference["name"]);
    let paths = ["chart", "manifests", "kustomize", "valuesFiles"];
    let others = ["kustomization", "substitute", "namespace", "releaseName", "namespaceLabels", "namespaceAnnotations"];
    paths.into_iter().chain(others).for_each(|name| allow_variables(&mut fields[name]));
    fields
}

/// The fields that Flux and Argo CD set on a folder's kustomization.
fn kustomization() -> Value {
    let (word, switch) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let list = |required, fields| json!({"type": "array", "items": object(&[required], fields)});
    let labels = json!({"pairs": mapping("The labels."), "includeSelectors": switch, "includeTemplates": switch});
    let mut schema = object(
        &[],
        json!({
            "namespace": word, "namePrefix": word, "nameSuffix": word,
            "labels": list("pairs", labels),
            "commonAnnotations": mapping("Annotations for every object."),
            "images": list("name", json!({"name": word, "newName": word, "newTag": word, "digest": word})),
            "replicas": list("name", json!({"name": word, "count": {"type": "integer", "minimum": 0}})),
            "components": texts("Relative to the folder."),
            "patches": package_fields().remove("patches"),
        }),
    );
    schema["description"] = json!("With `kustomize`: fields of a kustomization that is laid over the folder's own.");
    schema
}

fn allow_variables(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(allow_variables),
            ("items" | "additionalProperties", inner) => allow_variables(inner),
            _ => {}
        }
    }
    keywords.insert(TAKES_VARIABLES.into(), true.into());
}

fn wave() -> Value {
    let count = |description: &str| json!({"description": description, "type": "integer", "minimum": 0});
    let mut fields = json!({
        "name": text("No two waves have the same."),
        "clusters": selector("The default is all clusters that are left."),
        "atOnce": {"description": "Clusters in flight: a number, or a percentage such as `25%`. The default is 10.", "type": ["string", "integer"]},
        "soak": {"description": "How long the wave must stay healthy before the next begins, such as `10m`.", "type": ["string", "integer"]},
        "approve": {"description": "Whether a person must let the wave begin.", "type": "boolean"},
        "window": text("When clusters may start, such as `Mon-Thu 09:00-16:00 Europe/Berlin`."),
        "alarms": texts("CloudWatch alarms, by name or ARN, that must be quiet until the end of the soak."),
        "maxUnreachable": count("Clusters that may be passed over because they are unreachable or paused."),
        "maxFailed": count("Clusters that may fail without stopping the rollout."),
    });
    fields["maxFailed"]["maximum"] = json!(MAX_FAILED);
    object(&["name"], fields)
}

fn receiver() -> Value {
    let fields = json!({
        "slack": text("The name of a secret that holds the URL of an incoming webhook."),
        "webhook": text("The name of a secret that holds a URL, and after it any signing key."),
        "github": text("The name of a secret that holds a token which may set commit statuses."),
        "on": {
            "description": "The events to send. Slack's default is those that need a person, and `recovered`.",
            "type": "array", "minItems": 1, "items": {"type": "string", "enum": Event::ALL},
        },
    });
    object(&[], fields)
}

fn package_fields() -> Map<String, Value> {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut spec = settings.into_generator().into_root_schema_for::<PackageSpec>().to_value();
    close(&mut spec);
    let mut fields = spec["properties"].as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| DERIVED.iter().all(|(derived, _)| derived != name));
    fields
}

/// An API server drops a field that it does not know. Here it is a mistake.
fn close(schema: &mut Value) {
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(close);
        schema["additionalProperties"] = json!(false);
    }
    schema.get_mut("items").into_iter().for_each(close);
}

fn object(required: &[&str], fields: Value) -> Value {
    let mut object = json!({"type": "object", "required": required, "additionalProperties": false});
    object["properties"] = fields;
    object
}

fn text(description: &str) -> Value {
    json!({"description": description, "type": "string"})
}

fn texts(description: &str) -> Value {
    json!({"description": description, "type": "array", "items": {"type": "string"}})
}

fn mapping(description: &str) -> Value {
    json!({"description": description, "type": "object", "additionalProperties": {"type": "string"}})
}

fn selector(more: &str) -> Value {
    json!({
        "description": format!("Labels that must all match, where a list means any of its values; or a selector as `kubectl -l` takes it. {more}"),
        "type": ["object", "string"],
        IS_SELECTOR: true,
        "additionalProperties": {"type": ["string", "number", "boolean", "array"], "items": {"type": ["string", "number", "boolean"]}},
    })
}
