//! Submits a connection's requests to the core, and may write their commit on the same thread.
//!
//! A client that waits for each confirm would spend a third of its time on two wake-ups: of the
//! store's thread, and of its own task after the sync. So its task offers to write the commit. The
//! store accepts that offer if the client is alone, and the disk is fast.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

use crate::core::Request;
use crate::driver::ConnectionHandle;

/// A client that sends more than this in one read is not waiting for each answer.
const SMALL_READ_REQUESTS: usize = 3;

/// The most requests that are offered in one step. The core scans every request that it is offered,
/// however few it takes, and one native frame can hold eight times this many.
const STEP_REQUESTS: usize = 8192;

/// Offers requests to the core until it has taken them all.
pub(super) async fn submit(
    connection: &ConnectionHandle,
    mut requests: &[Request<'_>],
    bytes: usize,
) {
    let total = requests.len();
    let may_write = total <= SMALL_READ_REQUESTS
        && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    while !requests.is_empty() {
        let offered = &requests[..requests.len().min(STEP_REQUESTS)];
        let bytes = bytes.saturating_mul(offered.len()) / total;
        let (done, must_write) = connection.driver().step_then(
            |core| {
                core.start_deferring(may_write);
                core.handle(connection.key(), offered, bytes)
            },
            |core, done| (done, core.finish_deferring()),
        );
        if must_write {
            // The runtime moves other connections to another thread meanwhile.
            block_in_place(|| connection.driver().write_pending());
        }
        requests = &requests[done..];
        if done < offered.len() {
            connection.resumed().await;
        } else if !requests.is_empty() {
            yield_now().await;
        }
    }
}
