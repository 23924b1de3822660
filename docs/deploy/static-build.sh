#!/usr/bin/env bash
# Builds programs that need no shared library, on Linux with glibc, and prints where they are. Unlike musl,
# glibc has the allocator that the broker is tuned for. Its licence, the LGPL, applies to copies that you pass on.
set -euo pipefail
cd "$(dirname "$0")/../.."

# With a target, the flag does not reach the procedural macros, which cannot be static.
target=$(rustc --print host-tuple)
RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$target" -p mq-broker -p mq-tools
ls "${CARGO_TARGET_DIR:-target}/$target"/release/{mq-broker,mqctl,mq-fsck,mq-bench}
