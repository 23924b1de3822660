//! What each of the programs says about itself.

use std::path::Path;
use std::process::Command;

use mq_tests::{mq_bench, mq_broker, mq_fsck, mqctl};

fn printed(program: &Path, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_has_its_version_its_help_and_completions() {
    for (program, word) in [
        (mq_broker().to_owned(), "max-queues"),
        (mqctl(), "redrive"),
        (mq_fsck(), "compact"),
        (mq_bench(), "prefetch"),
    ] {
        let name = program.file_name().unwrap().display();
        let version = format!("{name} {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(printed(&program, &["--version"]), version);
        let help = printed(&program, &["--help"]);
        assert!(
            help.contains(word) && help.contains("--completions"),
            "{help}"
        );
        for shell in ["bash", "zsh", "fish"] {
            let script = printed(&program, &["--completions", shell]);
            assert!(script.contains(word), "{name} in {shell}");
        }
    }
}
