//! Values mean what they mean to Helm.

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use podless_testbed::{Chart, ControlPlane, Result, Run, scratch, tool};
use serde_json::{Value, json};

use super::{is_full, seed};
use crate::{Bench, web};

/// The values that `helm template` gives the chart; `None` if Helm refuses the text.
async fn by_helm(chart: &Chart, text: &str) -> Result<Option<Value>> {
    let file = scratch("values")?.join("values.yaml");
    std::fs::write(&file, text)?;
    let printed = tool("helm")?.args(["template", "web", "-f"]).arg(file).arg(chart.package().await?).read().await;
    printed.as_ref().ok().and_then(|text| text.split_once("values: ")).map(|(_, values)| decode(values)).transpose()
}

/// Shows its values in base64, since the API server alters some characters of what is applied.
fn showing(chart: Chart) -> Chart {
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\ndata:\n  values: {{ toJson .Values | b64enc }}";
    chart.file("templates/config.yaml", map)
}

fn decode(values: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&BASE64_STANDARD.decode(values.trim())?)?)
}

async fn by_podless(bench: &Bench<'_>, spec: Value) -> Result<Option<Value>> {
    bench.attempt("web", spec).await?;
    if bench.condition("web").await? != "Ready/Succeeded" {
        return Ok(None);
    }
    let mut values = decode(bench.object("configmap/web").await?["data"]["values"].as_str().unwrap_or_default())?;
    values.as_object_mut().map(|values| values.remove("sourceRegistry"));
    Ok(Some(values))
}

/// Returns how many of the texts both accept.
async fn compare(plane: &ControlPlane, chart: Chart, texts: &[impl AsRef<str>]) -> Result<usize> {
    let chart = showing(chart);
    let (bench, mut accepted) = (Bench::new(plane, std::slice::from_ref(&chart)).await?, 0);
    for text in texts.iter().map(AsRef::as_ref) {
        let (ours, helms) = tokio::try_join!(by_podless(&bench, json!({"config": text})), by_helm(&chart, text))?;
        let difference = ours.as_ref().zip(helms.as_ref()).map(|(ours, helms)| json_patch::diff(helms, ours));
        anyhow::ensure!(ours == helms, "{text}\n{difference:?}\n{}", bench.site.status("web").await?.detail);
        accepted += usize::from(ours.is_some());
    }
    Ok(accepted)
}

pub async fn keys_mean_what_they_mean_to_helm(plane: &ControlPlane) -> Result<()> {
    let chart = web().file("values.yaml", "{point: {y: 1}, more: {on: 1, 010: 1, 1.10: 1}}");
    assert_eq!(compare(plane, chart, &["point: {y: 2}", "more: {on: 2, 010: 2, 1.10: 2}"]).await?, 2);
    Ok(())
}

pub async fn merges_and_numbers_mean_what_they_mean_to_helm(plane: &ControlPlane) -> Result<()> {
    assert_eq!(compare(plane, web(), &["m: {x: 2, <<: {x: 1}}", "size: 1_000.5"]).await?, 2);
    Ok(())
}

pub async fn document_markers_and_repeated_keys_are_accepted(plane: &ControlPlane) -> Result<()> {
    assert_eq!(compare(plane, web(), &["a: 1\n---\n", "a: 1\na: 2", "a: {b: 1}\n---\na: {c: 2}"]).await?, 3);
    Ok(())
}

pub async fn a_schema_refuses_only_what_helm_refuses(plane: &ControlPlane) -> Result<()> {
    let pair = json!({"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}});
    let schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"url": {"type": "string", "format": "uri"}, "pair": pair}});
    let texts = ["url: ''", "pair: [a, 1]", "url: 1", "pair: [a, b]", "pair: [1]"];
    assert_eq!(compare(plane, web().file("values.schema.json", &schema.to_string()), &texts).await?, 2);
    Ok(())
}

pub async fn a_strict_schema_behind_a_reference_gets_no_source_registry(plane: &ControlPlane) -> Result<()> {
    let strict = json!({"properties": {"title": {"type": "string"}}, "additionalProperties": false});
    let elsewhere = scratch("schema")?.join("strict.json");
    std::fs::write(&elsewhere, strict.to_string())?;
    for schema in [
        json!({"$ref": "#/$defs/strict", "$defs": {"strict": strict}}),
        json!({"$ref": format!("file://{}", elsewhere.display())}),
    ] {
        let chart = web().file("values.schema.json", &schema.to_string());
        assert_eq!(compare(plane, chart, &["title: one", "other: 1", "title: two"]).await?, 2);
    }
    Ok(())
}

const SCALARS: &str = "y|Y|yes|No|on|OFF|tRue|~|null|Null|0|-0|+1|010|0o17|08|0x1F|0b101|-0b11|1_000|1_000.5|1.10|1.|.5|.5_0|\
    1e3|1e6|1E+21|1e-7|6.02e23|12e03|0.1e|1:30|190:20:30.15|9007199254740993|18446744073709551615|99999999999999999999|\
    2001-12-14|2001-12-14t21:59:43.10-05:00|2001-12-14 21:59:43|'010'|\"y\"|'it''s'|\"\\u00e9\\t\\x41\"|\"\\N\\L\"|é☃😀|a b|a#b|=|\
    !!str 010|!!int '7'|!!float 1|!!bool yes|!!binary aGk=|!custom 1|! 1|v1.2|1.2.3|-x|+|0x|1__0|_1|''|http://a/b?c";
/// Helm refuses each of these.
const FAULTS: [&str; 8] = ["x: .nan", "x: .inf", "x: *none", "x: [1", "x: !!int a", "~: 1", "x:\n\t- 1", "x: {<<: 1}"];

fn random_text(random: &mut Rng) -> String {
    let scalars: Vec<_> = SCALARS.split('|').collect();
    let mut lines = vec!["base: &base {x: 1, z: [1]}".to_owned()];
    for number in 0..40 {
        let [a, b] = [(); 2].map(|()| scalars[random.usize(..scalars.len())]);
        let is_key = !matches!(a, "~" | "null" | "Null" | "18446744073709551615");
        let value = match random.u8(..12) {
            0 | 1 if is_key => format!("\n  {a}: {b}"),
            2 => format!("\n- {a}\n- - {b} # note"),
            3 => format!("\n  x: {a}\n  <<: *base\n  z: {b}"),
            4 => format!("\n  <<: [{{x: 2, w: 2}}, *base]\n  w: {a}"),
            5 => format!("{}\n  {a}\n\n  {b}\n", ["|", "|-", "|+", ">", ">-"][random.usize(..5)]),
            6 => format!("&a{number} {a}\ncopy{number}: *a{number}"),
            7 => format!("{a}\nk{number}: {b}"),
            _ => a.into(),
        };
        lines.push(format!("k{number}: {value}"));
    }
    match random.u8(..8) {
        0 => lines.push(FAULTS[random.usize(..FAULTS.len())].into()),
        1 => lines.push("---\nbase: {z: null, more: on}\n...".into()),
        2 => lines.insert(0, "# note\n---".into()),
        _ => {}
    }
    lines.join("\n")
}

pub async fn random_values_mean_what_they_mean_to_helm(plane: &ControlPlane) -> Result<()> {
    let mut random = Rng::with_seed(seed());
    let texts: Vec<_> = (0..if is_full() { 100 } else { 8 }).map(|_| random_text(&mut random)).collect();
    let accepted = compare(plane, web(), &texts).await?;
    assert!(accepted >= texts.len() / 2, "only {accepted} texts were valid");
    assert_eq!(compare(plane, web(), &FAULTS).await?, 0);
    Ok(())
}

pub async fn values_are_the_same_however_an_editor_saved_them(plane: &ControlPlane) -> Result<()> {
    let (bench, clean) =
        (Bench::new(plane, &[showing(web())]).await?, "# note\ntitle: café\ntext: |\n  one\n  two\nsize: 1\n");
    let expected = Some(json!({"title": "café", "text": "one\ntwo\n", "size": 1}));
    let (windows, marked) = (clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"));
    let texts =
        [clean, &windows, &marked, &format!("\u{feff}{windows}\r\n\r\n"), &clean.replace('\n', "\r"), clean.trim_end()];
    for text in texts {
        assert_eq!(by_podless(&bench, json!({"config": text})).await?, expected, "{text:?}");
    }
    let wide = [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| marked.encode_utf16().flat_map(bytes).collect());
    for bytes in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(wide) {
        let (metadata, data) =
            (json!({"name": "saved", "namespace": bench.site.namespace}), BASE64_STANDARD.encode(&bytes));
        plane
            .apply(
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"values.yaml": data}})
                    .to_string(),
            )
            .await?;
        let spec = json!({"valuesFrom": [{"kind": "Secret", "name": "saved"}]});
        assert_eq!(by_podless(&bench, spec).await?, expected, "{bytes:?}");
    }
    assert_eq!(bench.site.revisions("web").await?, ["deployed"], "saving it another way upgrades nothing");
    Ok(())
}
