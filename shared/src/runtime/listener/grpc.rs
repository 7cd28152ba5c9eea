//! What every gRPC port adds to its own service: health, reflection, and limits on calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::{HttpService, admission::CallSource, quota::Quota};

pub const MAX_REQUEST_BYTES: usize = 64 * 1024;
/// Calls whose reply has not begun.
const MAX_PENDING_CALLS: usize = 8192;
/// From a call's headers to the start of its reply.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

type Route = BoxCloneSyncService<Request<Incoming>, Response<Body>, Infallible>;

/// The parts that the services of one process share.
#[derive(Clone)]
pub struct Grpc {
    standard_routes: Arc<[(&'static str, Route); 3]>,
    pending_calls: Arc<Quota>,
}

impl Grpc {
    pub async fn new(service_name: &str) -> Result<Self, tonic_reflection::server::Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_service_status(service_name, tonic_health::ServingStatus::Serving)
            .await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(gputopo_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(service_name)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let health = health.max_decoding_message_size(MAX_REQUEST_BYTES);
        let v1 = reflection()
            .build_v1()?
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let v1alpha = reflection()
            .build_v1alpha()?
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let standard_routes = Arc::new([
            ("/grpc.health.v1.", Route::new(health)),
            ("/grpc.reflection.v1.", Route::new(v1)),
            ("/grpc.reflection.v1alpha.", Route::new(v1alpha)),
        ]);
        Ok(Self {
            standard_routes,
            pending_calls: Quota::new("calls are pending", MAX_PENDING_CALLS),
        })
    }

    /// `service` beside the standard ones, within the limits.
    pub fn wrap<S: HttpService>(&self, service: S) -> impl HttpService + use<S> {
        let routes = self.standard_routes.clone();
        let pending_calls = self.pending_calls.clone();
        service_fn(move |request: Request<Incoming>| {
            let source = source_of(request.extensions().get());
            let place = source.and_then(|source| pending_calls.take(source.caller));
            let route = routes
                .iter()
                .find(|(prefix, _)| request.uri().path().starts_with(prefix));
            let call = match route {
                Some((_, standard)) => tower::util::Either::Left(standard.clone()),
                None => tower::util::Either::Right(service.clone()),
            }
            .oneshot(request);
            async move {
                let _place = match place {
                    Ok(place) => place,
                    Err(refusal) => return Ok(refusal.into_http()),
                };
                tokio::time::timeout(CALL_DEADLINE, call)
                    .await
                    .unwrap_or_else(|_| {
                        Ok(
                            Status::deadline_exceeded("the request did not arrive in time")
                                .into_http(),
                        )
                    })
            }
        })
    }
}

/// The listener puts a source into every request.
fn source_of(extension: Option<&CallSource>) -> Result<&CallSource, Status> {
    extension.ok_or_else(|| Status::internal("the call did not come through the listener"))
}

/// The limit on open streams. It is apart from the one on calls, so that a flood of streams
/// leaves unary calls alone.
#[derive(Clone)]
pub struct StreamLimit(Arc<Quota>);

impl StreamLimit {
    pub fn new(limit: usize) -> Self {
        Self(Quota::new("streams are open", limit))
    }

    /// `replies`, holding a place of the request's caller for as long as they last, and ending at
    /// shutdown with a status that tells the client to connect again.
    pub fn admit<T: Send + 'static>(
        &self,
        request: &tonic::Request<impl Sized>,
        replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
        shutdown: &CancellationToken,
    ) -> Result<BoxStream<'static, Result<T, Status>>, Status> {
        let source = source_of(request.extensions().get())?;
        let place = self.0.take(source.caller)?;
        let open_stream = source.open_stream();
        let farewell = async move {
            drop(place);
            drop(open_stream);
            Err(Status::unavailable("shutting down"))
        };
        // A child token, so that a thousand streams do not contend for one list of wakers.
        Ok(replies
            .take_until(shutdown.child_token().cancelled_owned())
            .chain(stream::once(farewell))
            .boxed())
    }

    pub fn open(&self) -> usize {
        self.0.in_use()
    }
}
