//! What every gRPC port adds to its own service: health, reflection, and limits on calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};
use tonic_reflection::server as reflection;
use tower::util::{BoxCloneSyncService, Either};
use tower::{ServiceExt, service_fn};

use super::admission::CallSource;
use super::connection::HttpService;
use super::quota::{Place, Quota};

/// The largest request that an agent decodes.
pub const MAX_REQUEST_BYTES: usize = 64 * 1024;
/// The limit on calls whose reply has not begun.
const MAX_PENDING_CALLS: usize = 8192;
/// The time allowed from a call's headers to the start of its reply.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

/// One of the standard services, and the start of the paths that it answers.
struct Route {
    prefix: &'static str,
    service: BoxCloneSyncService<Request<Incoming>, Response<Body>, Infallible>,
}

impl Route {
    fn new(prefix: &'static str, service: impl HttpService + Sync) -> Self {
        Self {
            prefix,
            service: BoxCloneSyncService::new(service),
        }
    }
}

/// The parts that the services of one process share.
#[derive(Clone)]
pub struct Grpc {
    standard_routes: Arc<[Route]>,
    pending_calls: Arc<Quota>,
    health: HealthReporter,
    service_name: Arc<str>,
}

impl Grpc {
    /// `service_name` is the full name of the process's own service, for health and reflection.
    pub async fn new(service_name: &str) -> Result<Self, reflection::Error> {
        let (reporter, health) = health_reporter();
        reporter
            .set_service_status(service_name, ServingStatus::Serving)
            .await;
        let health = health.max_decoding_message_size(MAX_REQUEST_BYTES);
        let v1 = reflection_of(service_name)
            .build_v1()?
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let v1alpha = reflection_of(service_name)
            .build_v1alpha()?
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        Ok(Self {
            standard_routes: Arc::new([
                Route::new("/grpc.health.v1.", health),
                Route::new("/grpc.reflection.v1.", v1),
                Route::new("/grpc.reflection.v1alpha.", v1alpha),
            ]),
            pending_calls: Quota::new("calls are pending", MAX_PENDING_CALLS),
            health: reporter,
            service_name: service_name.into(),
        })
    }

    /// Sets what the health check says, of the service and of the whole process. At first it says
    /// that both are serving.
    pub async fn set_serving(&self, is_serving: bool) {
        let status = if is_serving {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        for name in ["", &self.service_name] {
            self.health.set_service_status(name, status).await;
        }
    }

    /// Serves `service` beside the standard ones, within the limits on calls.
    pub fn wrap<S: HttpService>(&self, service: S) -> impl HttpService + use<S> {
        let routes = self.standard_routes.clone();
        let pending_calls = self.pending_calls.clone();
        service_fn(move |request: Request<Incoming>| {
            let source = source_of(request.extensions().get());
            let place = source.and_then(|source| pending_calls.take(source.caller));
            let path = request.uri().path();
            let handler = match routes.iter().find(|route| path.starts_with(route.prefix)) {
                Some(standard) => Either::Left(standard.service.clone()),
                None => Either::Right(service.clone()),
            };
            reply_within_limits(place, handler.oneshot(request))
        })
    }
}

fn reflection_of(service_name: &str) -> reflection::Builder<'static> {
    reflection::Builder::configure()
        .register_encoded_file_descriptor_set(gputopo_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(service_name)
        .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
}

/// Runs a call if it was given a place, and holds that place until the reply begins.
async fn reply_within_limits(
    place: Result<Place, Status>,
    call: impl Future<Output = Result<Response<Body>, Infallible>>,
) -> Result<Response<Body>, Infallible> {
    let _place = match place {
        Ok(place) => place,
        Err(refusal) => return Ok(refusal.into_http()),
    };
    match tokio::time::timeout(CALL_DEADLINE, call).await {
        Ok(reply) => reply,
        Err(_) => Ok(Status::deadline_exceeded("the request did not arrive in time").into_http()),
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

    /// Takes one of the caller's places for as long as `replies` last. At shutdown they end with a
    /// status that tells the client to connect again.
    pub fn admit<T: Send + 'static>(
        &self,
        request: &tonic::Request<impl Sized>,
        replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
        shutdown: &CancellationToken,
    ) -> Result<BoxStream<'static, Result<T, Status>>, Status> {
        let source = source_of(request.extensions().get())?;
        let place = self.0.take(source.caller)?;
        let open_stream = source.open_stream();
        let shutdown = shutdown.child_token();
        // With a child token each, a thousand streams do not contend for one list of wakers.
        let replies = replies.take_until(shutdown.clone().cancelled_owned());
        let farewell = async move {
            drop(place);
            drop(open_stream);
            let is_cut_short = shutdown.is_cancelled();
            stream::iter(is_cut_short.then(|| Err(Status::unavailable("shutting down"))))
        };
        Ok(replies.chain(stream::once(farewell).flatten()).boxed())
    }

    /// How many streams are open now.
    pub fn open(&self) -> usize {
        self.0.in_use()
    }
}
