//! Mutation testing: ignores each sync in turn. If the simulator still passes, either that sync is
//! unnecessary or the simulator has a blind spot.

use std::collections::BTreeSet;
use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use super::disk::CallSite;
use super::{crashes, damage, fault_scenarios, repairs};

const CALLS: [&str; 3] = [".sync()", ".sync_folder(", ".sync_wal()"];
const MOST_SEEDS: u64 = 2000;

/// Finds the source lines that request a sync, except in `#[track_caller]` functions, which only
/// forward their caller's request.
fn sites_in(path: &Path, found: &mut BTreeSet<(String, u32)>) {
    if path.is_dir() {
        let inside = fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        return inside
            .filter(|path| !path.ends_with("simulation"))
            .for_each(|path| sites_in(&path, found));
    }
    let mut previous = "";
    let mut passes_on = false;
    let source = fs::read_to_string(path).unwrap();
    for (line, number) in source.lines().map(str::trim).zip(1..) {
        if line.contains("fn ") {
            passes_on = previous == "#[track_caller]";
        }
        if !passes_on && !line.starts_with("//") && CALLS.iter().any(|call| line.contains(call)) {
            found.insert((within_crate(path.to_str().unwrap()), number));
        }
        previous = line;
    }
}

fn within_crate(path: &str) -> String {
    path.rsplit("src/").next().unwrap().to_owned()
}

/// Runs a seed, and returns the call sites of the syncs that it executed.
fn simulate(seed: u64, ignored: Option<CallSite>) -> BTreeSet<CallSite> {
    let scenario = match seed % 4 {
        1 if seed < 8 => damage::simulate,
        3 if seed % 8 == 3 => repairs::interrupt_repairs,
        3 if seed % 16 == 7 => fault_scenarios::resume_extent,
        2 => fault_scenarios::outgrow_manifest,
        _ => crashes::simulate,
    };
    scenario(seed, ignored).sync_sites
}

#[test]
fn the_simulator_fails_without_any_one_sync() {
    let mut written = BTreeSet::new();
    sites_in(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &mut written,
    );
    let mut seen = BTreeSet::new();
    let mut seeds = 0..100;
    while seen.len() < written.len()
        && let Some(seed) = seeds.next()
    {
        seen.extend(simulate(seed, None));
    }
    let named = seen.iter().map(|&(file, line)| (within_crate(file), line));
    let named: BTreeSet<_> = named.collect();
    let differing: Vec<_> = named.symmetric_difference(&written).collect();
    assert!(
        differing.is_empty(),
        "only run or only written: {differing:?}"
    );

    let survivors: Vec<_> = seen
        .into_iter()
        .filter(|&site| {
            let fatal =
                (0..MOST_SEEDS).find(|&seed| catch_unwind(|| simulate(seed, Some(site))).is_err());
            if let Some(seed) = fatal {
                // The failure counts only if the missing sync is its cause.
                simulate(seed, None);
                println!("{}:{} is missed by seed {seed}", site.0, site.1);
            }
            fatal.is_none()
        })
        .collect();
    assert!(survivors.is_empty(), "nothing fails without {survivors:?}");
}
