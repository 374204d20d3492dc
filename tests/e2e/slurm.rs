//! These tests run `--executor slurm` on a real Slurm. Its default partition starts nothing, so jobs stay in the queue
//! until a test opens it.

use crate::checks::{assert_contains, assert_lacks, text};
use crate::sandbox::program;
use crate::slices::with_files;
use crate::variants::{ROUNDING, column, exported};

#[test]
fn variants_run_as_job_arrays_that_are_sent_again_or_cancelled() {
    let sandbox = exported("rounding.c", 9);
    sandbox.write("with_slurm.sh", &program("with_slurm.sh"));
    sandbox.write("flags.csv", &format!("{ROUNDING}4,-O1,\n5,-Os,\n"));
    let script = r#"
        flag="cere flag --json --codelet codelet --executor slurm flags.csv"
        queued() { until [ "$(squeue --noheader --array | wc -l)" = "$1" ]; do sleep 0.1; done; }

        # Slurm refuses these jobs, or can never start them.
        $flag --tasks 6 2> too-many || $flag --tasks 2 --sbatch --partition=absent 2> absent || true
        $flag --tasks 2 --sbatch '--partition=open --time=61' 2> too-long || queued 0

        # An interrupted cere cancels its own jobs and no other.
        $flag --tasks 3 2> interrupted & queued 3
        sbatch --quiet --job-name=theirs --wrap true && kill -TERM $! && { wait $! || true; }
        squeue --noheader --format %j > left && scancel --name=theirs && queued 0

        # The variants of a task that is cancelled are sent again.
        $flag --tasks 3 --sbatch "--comment='a b' --time 5" > flag.json 2> flag.log & queued 3
        squeue --noheader --format %k > comment && scancel "$(squeue --noheader --format %F)_1"
        until grep -q 'reason is PartitionDown' flag.log; do kill -0 $!; sleep 0.1; done
        scontrol update PartitionName=closed State=UP && wait $!

        # A search uses both nodes.
        cere tune --json --codelet codelet --executor slurm --tasks 2 --sbatch --partition=open --budget 0.1 > tune.json
        scontrol show job | grep ' NodeList=[a-z]' | sort -u > nodes"#;
    sandbox.ok(&format!("sh with_slurm.sh {}", shlex::try_quote(script).unwrap()));

    assert_contains(&sandbox.read("too-many"), "sbatch refused 6 tasks");
    assert_contains(&sandbox.read("absent"), "invalid partition");
    assert_contains(&sandbox.read("too-long"), "can never start, and is cancelled. Slurm's reason is Partition");

    assert_eq!(sandbox.read("left"), "theirs\n");

    assert_eq!(sandbox.read("comment"), "a b\n");
    let result = sandbox.json("cat flag.json");
    assert_eq!(column(&result, "status"), ["ok", "ok", "wrong-result", "compile-error", "ok", "ok"]);
    assert_contains(&sandbox.read("flag.log"), "Slurm lost 2 variants");

    assert_eq!(sandbox.read("nodes").lines().count(), 2);
    let search = sandbox.json("cat tune.json");
    let working_variants = column(&search, "status").into_iter().filter(|status| *status == "ok").count();
    assert!(working_variants > 8, "{search:#}");
}

#[test]
fn the_nodes_time_the_rows_on_slices_of_the_run() {
    let sandbox = with_files(&["main.cpp", "other.c", "Makefile"], "make", "./app");
    sandbox.write("with_slurm.sh", &program("with_slurm.sh"));
    sandbox.write("flags.csv", "id,mid_end,back_end\nslower,-O1,\nwrong,-DCALLBACK_DIFFERS,\n");
    let script = format!(
        "cere flag --json --repetitions 1 --region {} --executor slurm --tasks 2 --sbatch --partition=open flags.csv > flag.json
         scontrol show job | grep -o 'ArrayJobId=[0-9]*' | sort -u > arrays",
        sandbox.place("main.cpp", "rounds")
    );
    let done = sandbox.ok(&format!("sh with_slurm.sh {}", shlex::try_quote(&script).unwrap()));
    let predictions = &sandbox.json("cat flag.json")["predictions"];
    assert_eq!(predictions["slower"]["basis"], "slices", "{predictions:#}");
    assert_contains(text(&predictions["wrong"]["reason"]), "other bytes");
    assert!(sandbox.read("arrays").lines().count() >= 2);
    assert_lacks(&done.stderr, "Timing row");
}
