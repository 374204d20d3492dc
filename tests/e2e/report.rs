//! One project, reported on after each step, and read in a browser.

use crate::sandbox::{Sandbox, markers, program, region_at};
use serde_json::{Value, json};

const FILE: &str = "a</script><img src=x>\"&amp;é.c";
const BROWSER: &str = "chromium-headless-shell --no-sandbox --disable-gpu --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND' --window-size=1200,900 --dump-dom";

/// Requires that it builds and runs nothing.
fn report(sandbox: &Sandbox, options: &str) -> String {
    let work = || (sandbox.builds(), sandbox.outputs().len());
    let (before, printed) = (work(), sandbox.ok(&format!("cere report {options}")).stdout);
    assert!(work() == before && printed.ends_with("/project/project.html\n"), "{printed}");
    sandbox.read("project.html")
}

#[track_caller]
fn assert_holds(page: &str, present: &[&str], absent: &[&str]) {
    let missing: Vec<_> = present.iter().filter(|text| !page.contains(**text)).collect();
    let extra: Vec<_> = absent.iter().filter(|text| page.contains(**text)).collect();
    assert!(missing.is_empty() && extra.is_empty(), "lacks {missing:?}, and has {extra:?}:\n{page}");
}

fn browse(sandbox: &Sandbox) -> Value {
    sandbox.write("../probe", &format!("<script>{{{}}}</script>", program("report_probe.js")));
    let dom = sandbox
        .ok(&format!("cd .. && cat project/project.html probe > page.html && {BROWSER} \"file://$PWD/page.html\""));
    let seen = dom.stdout.split("SEEN").nth(1).and_then(|json| serde_json::from_str(json).ok());
    seen.unwrap_or_else(|| panic!("{dom:?}"))
}

fn early_steps_are_shown(sandbox: &Sandbox, line: usize) {
    assert_holds(&report(sandbox, ""), &["has not been profiled"], &["<table"]);
    sandbox.ok("cere count");
    assert_holds(
        &report(sandbox, ""),
        &["The whole application", "<td>FLOPs</td><td class=\"number\">1,120,000,600<"],
        &[],
    );

    let profile = sandbox.json("cere profile --json");
    let (hot, dot) = (region_at(&profile, line), sandbox.read(".cere/profile/graph_.dot"));
    let (name, shares) =
        (hot["name"].as_str().unwrap(), ["self_coverage", "coverage"].map(|key| hot[key].as_f64().unwrap()));
    assert_holds(&dot, &[&format!(" {name} {:.1} ({:.1})\"", shares[0], shares[1]), "0 -> "], &[]);
    assert_eq!(sandbox.ok("head -c 5 .cere/profile/graph_.pdf").stdout, "%PDF-");
    sandbox.ok("PATH=\"$HOME/bin\" cere profile && test ! -e .cere/profile/graph_.pdf");
    assert_holds(
        &report(sandbox, ""),
        &["Where the time goes", ">sampled<", "No codelets are selected"],
        &["matching<"],
    );

    sandbox.ok(&format!("cere selectinv --region {name}"));
    assert_eq!(sandbox.ok(&format!("head -c 4 .cere/plots/{name}_byPhase.png | tail -c 3")).stdout, "PNG");
    let tables = format!(".cere/traces/{name}.csv .cere/traces/{name}.invocations");
    sandbox.ok(&format!("cat {tables} > ../tables && rm {tables} && cere trace --region {name}"));
    sandbox.ok(&format!("cat {tables} | cmp - ../tables"));
    assert_holds(&report(sandbox, ""), &[">traced<", "600 invocations in"], &[">captured<"]);
    sandbox.ok(&format!("cere replay --region {name}"));
    assert_holds(&report(sandbox, ""), &[">verified<", "not timed side by side"], &["Replay against"]);
}

fn a_browser_shows_what_the_commands_printed(sandbox: &Sandbox, all: &Value, [scale, hash]: [&Value; 2]) {
    let name = scale["name"].as_str().unwrap();
    sandbox.write("../flags.csv", "id,mid_end,back_end\n<img src=x>,-O1,-O1\n");
    sandbox.ok(&format!("cere flag --repetitions 1 --region {name} ../flags.csv"));
    sandbox.ok(&format!("cere count --region {name} && cere count --region {}", hash["name"]));
    assert_holds(&report(sandbox, ""), &["point hollow", "no floating-point operations"], &[]);
    let machine = sandbox.json(&format!("cere flops --json --region {name}"));
    assert_holds(&report(sandbox, ""), &["L1 ", " GB/s"], &["point hollow", "NaN"]);

    let seen = browse(sandbox);
    assert!(seen["title"] == "project – cere report" && seen["foreign"] == 0, "{seen:#}");
    assert_eq!(seen["tiles"]["covered"], format!("{:.1}%", all["matched_coverage"].as_f64().unwrap()));
    assert_eq!(seen["plots"], json!(["coverage", "roofline"]));
    let number = |text: &str| text.replace(',', "").parse::<f64>().unwrap();
    let source = program("report.c");
    for region in [scale, hash] {
        let (function, figure) = (region["function"].as_str().unwrap(), |key: &str| region[key].as_f64().unwrap());
        let row = seen["rows"].as_array().unwrap().iter().find(|row| row[1] == function).unwrap();
        let (cell, section) = (|column: usize| row[column].as_str().unwrap(), &seen["regions"][function]);
        assert_eq!(section["place"], format!("{FILE}:{}", region["line"]));
        assert_eq!(cell(0).starts_with('★'), region["selected"] == true);
        assert!((number(cell(3).trim_end_matches('%')) - figure("coverage")).abs() < 0.06, "{row} {region}");
        assert_eq!(number(cell(4)), figure("invocations"));
        assert!(cell(6).contains(&format!("{:.1}% ± {:.1}", figure("error"), figure("noise"))), "{row} {region}");
        assert!(cell(7).contains(region["status"].as_str().unwrap()), "{row} {region}");
        assert_eq!(section["source"][0], source.lines().nth(figure("line") as usize - 1).unwrap().trim());
        assert!(section["open"] == true && section["rings"] == region["representatives"].as_array().unwrap().len());
    }
    assert_eq!(seen["orders"], json!([["hash", "scale"], ["scale", "hash"], ["hash", "scale"]]));
    assert!(seen["all_rows"].as_u64() > Some(2), "{seen:#}");
    let bars: Vec<_> = seen["bars"].as_array().unwrap().iter().flat_map(Value::as_f64).collect();
    assert!(bars.len() == 2 && (0.8..1.01).contains(&bars.iter().sum::<f64>()), "{bars:?}");

    let section = &seen["regions"]["scale"];
    assert!(section["colours"].as_u64() >= Some(2), "{section:#}");
    assert_eq!(section["variants"], json!(["<img src=x>"]));
    let flops = section["counts"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .find_map(|row| row.as_str()?.strip_prefix("FLOPs").filter(|rest| !rest.starts_with(' ')).map(number));
    assert_eq!(flops, machine["sum"]["flops"].as_f64());
    let point: Vec<_> = seen["points"][0].as_str().unwrap().rsplit(' ').collect();
    for (shown, printed) in [(point[6], &machine["gflops"]), (point[3], &machine["sum"]["arithmetic_intensity"])] {
        assert!((number(shown) / printed.as_f64().unwrap() - 1.0).abs() < 0.006, "{point:?} {machine:#}");
    }
}

fn the_options_work_and_no_other_file_is_replaced(sandbox: &Sandbox) {
    assert_holds(&report(sandbox, "--mincycles 1000000000000"), &["leaves out 2 regions"], &["Replay against"]);
    let written = sandbox.json("cd .. && cere report -p project -o 'my page.html' --json && test -s 'my page.html'");
    assert!(
        written["file"] == "my page.html" && written["outdated"].is_null() && written["regions"].as_u64() > Some(2)
    );
    sandbox.fails("cere report -o cere.json", 1, &["cere.json exists"]);
    sandbox.fails("cere report -o .", 1, &["no regular file"]);
    sandbox.fails("cere report --path nowhere", 1, &["cannot enter nowhere"]);
    sandbox.fails("cere report --path ..", 1, &["has no cere.json"]);
    sandbox.fails("cere report --mincycles many", 2, &["--mincycles"]);
}

fn what_is_stale_is_marked_or_left_out(sandbox: &Sandbox, name: &str) {
    let (fresh_only, file) = (
        ["Counted in the IR", "Counted on the machine", "<h2>Roofline", "<h3>Tuning"],
        shlex::try_quote(FILE).unwrap(),
    );
    sandbox.ok(&format!("cp {file} ../saved && echo '// new' >> {file}"));
    let page = report(sandbox, "");
    assert_holds(&page, &["Out of date", "é.c has changed", "Replay against", "the file has changed"], &fresh_only);
    assert_holds(&page, &[], &["<pre"]);
    sandbox.ok(&format!("cp ../saved {file} && echo 2 > input"));
    assert_holds(&report(sandbox, ""), &["Earlier results are left out"], &["<table"]);
    sandbox.ok("echo 1 > input");
    assert_holds(&report(sandbox, ""), &[&fresh_only[..], &["The whole application"]].concat(), &["Out of date"]);

    let listed = sandbox.read(&format!(".cere/traces/{name}.invocations"));
    let other = (2..).find(|number| listed.lines().all(|line| !line.starts_with(&format!("{number} ")))).unwrap();
    sandbox.ok(&format!("cere capture --region {name} --invocation {other}"));
    assert_eq!(report(sandbox, "").matches("Replay against").count(), 2);
    sandbox.ok(&format!("cere capture --portable --region {name}"));
    assert_eq!(report(sandbox, "").matches("Replay against").count(), 1);

    sandbox.ok(&format!("cere trace --force --region {name} && truncate -s 16 .cere/traces/{name}.bin"));
    let page = report(sandbox, "");
    assert_holds(&page, &["last selection is left out", "cannot be plotted"], &["id=\"covered\"", "Coverage against"]);
    assert_eq!(page.matches("Replay against").count(), 1);
    sandbox.fails(&format!("cere trace --region {name}"), 1, &["cere trace --force"]);
}

#[test]
fn the_report_shows_what_each_step_measured_and_keeps_names_and_source_as_text() {
    let (sandbox, source) = (Sandbox::new(), program("report.c"));
    sandbox.write(FILE, &source);
    sandbox.write("input", "1\n");
    sandbox.configure(&format!("cerec -O2 {} -o app", shlex::try_quote(FILE).unwrap()), "./app input");
    let lines = [0, 1].map(|index| markers(&source)[index].0);
    early_steps_are_shown(&sandbox, lines[0]);

    let all = sandbox.json("cere extract --json --warmup WORKLOAD --max-error 100");
    let regions = lines.map(|line| region_at(&all, line));
    a_browser_shows_what_the_commands_printed(&sandbox, &all, regions);
    the_options_work_and_no_other_file_is_replaced(&sandbox);
    what_is_stale_is_marked_or_left_out(&sandbox, regions[0]["name"].as_str().unwrap());
}
