use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tower_service::Service;

pin_project_lite::pin_project! {
    /// One request's own copy of a service, made ready and then called.
    ///
    /// The layers are always ready and wait here instead, so a request that they answer themselves
    /// neither waits for the inner service nor takes a reservation from it.
    #[project = Projection]
    pub(crate) enum Call<S: Service<R>, R> {
        Waiting { service: S, request: Option<R> },
        Failed { error: Option<S::Error> },
        Running { #[pin] future: S::Future },
    }
}

impl<S: Service<R>, R> Call<S, R> {
    pub(crate) fn new(service: S, request: R) -> Self {
        let request = Some(request);
        Self::Waiting { service, request }
    }

    /// Calls `service` itself if it is ready now, which saves the copy.
    #[inline]
    pub(crate) fn start(service: &mut S, request: R) -> Self
    where
        S: Clone,
    {
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::Running {
                future: service.call(request),
            },
            Poll::Ready(Err(error)) => Self::Failed { error: Some(error) },
            // The one that was polled may have joined a queue, so it goes with the request.
            Poll::Pending => {
                let fresh = service.clone();
                Self::new(std::mem::replace(service, fresh), request)
            }
        }
    }
}

impl<S: Service<R>, R> Future for Call<S, R> {
    type Output = Result<S::Response, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                Projection::Running { future } => return future.poll(cx),
                Projection::Failed { error } => {
                    return error.take().map_or(Poll::Pending, |e| Poll::Ready(Err(e)));
                }
                Projection::Waiting { service, request } => {
                    ready!(service.poll_ready(cx))?;
                    let Some(request) = request.take() else {
                        return Poll::Pending;
                    };
                    let future = service.call(request);
                    self.set(Self::Running { future });
                }
            }
        }
    }
}
