use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower_service::Service;

pin_project_lite::pin_project! {
    /// One request's own copy of a service, made ready and then called.
    ///
    /// The layers are always ready and wait here instead, so a request that they answer themselves
    /// neither waits for the inner service nor takes a reservation from it.
    #[project = Projection]
    pub(crate) enum Call<S: Service<R>, R> {
        Waiting { service: S, request: Option<R> },
        Running { #[pin] future: S::Future },
    }
}

impl<S: Service<R>, R> Call<S, R> {
    pub(crate) fn new(service: S, request: R) -> Self {
        let request = Some(request);
        Self::Waiting { service, request }
    }
}

impl<S: Service<R>, R> Future for Call<S, R> {
    type Output = Result<S::Response, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                Projection::Running { future } => return future.poll(cx),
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
