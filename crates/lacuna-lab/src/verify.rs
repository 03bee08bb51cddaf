//! `lacuna verify`, as a user runs it.

use serde_json::Value;

use crate::lacuna_apart;

/// It must pass. Returns each row as "CHANNEL KERNEL ENDING: LEVEL VERDICT".
pub fn rows(options: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let run =
        lacuna_apart(folder.path()).args(["verify", "--json"]).args(options).output().unwrap();
    let [output, errors] = [run.stdout, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(run.status.success() && errors.contains("lacuna: 2 of "), "{errors}{output}");
    let report: Value = serde_json::from_str(&output).unwrap();
    assert!(
        report["passed"] == true && report["scope"].as_str().unwrap().contains("emulated hardware")
    );
    describe_rows(&report)
}

/// Each control must have found markers.
pub fn describe_rows(report: &Value) -> Vec<String> {
    let describe = |row: &Value| {
        let total = |side: &str| {
            row[side].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>()
        };
        assert!(
            total("control") > 0 && (row["verdict"] != "holds" || total("lacuna") == 0),
            "{row}"
        );
        let [channel, kernel, ending, level, verdict] =
            ["channel", "kernel", "ending", "level", "verdict"]
                .map(|name| row[name].as_str().unwrap());
        format!("{channel} {kernel} {ending}: {level} {verdict}")
    };
    report["rows"].as_array().unwrap().iter().map(describe).collect()
}
