use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

/// Whichever ends first, and `a` on a tie.
pub(crate) async fn first<V>(a: impl Future<Output = V>, b: impl Future<Output = V>) -> V {
    let (mut a, mut b) = (pin!(a), pin!(b));
    poll_fn(|cx| match a.as_mut().poll(cx) {
        Poll::Pending => b.as_mut().poll(cx),
        ready => ready,
    })
    .await
}
