//! When the Raft store is scrubbed: on a timer, and on request.

use std::sync::Arc;

use ottla_rpc::admin::{ScrubReport, ScrubRequest, controller_admin_server};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::Controller;
use crate::driver::Input;
use crate::service::Service;

impl Controller {
    pub(crate) async fn scrub_for_ever(self: Arc<Self>) {
        for rest in self.config.scrub_rests() {
            sleep(rest).await;
            drop(self.clone().scrub().await);
        }
    }

    async fn scrub(self: Arc<Self>) -> Result<ScrubReport, Status> {
        // A task of its own, so that the turn outlasts a caller that goes away.
        let scrub = tokio::spawn(async move {
            let _turn = self.scrub_turn.lock().await;
            let (reply, copy) = oneshot::channel();
            self.send(Input::Rewrite(reply)).ok()?;
            let copy = copy.await.ok()?;
            ottla_host::blocking(|| copy.inspect()).await.ok()
        });
        scrub.await.ok().flatten().ok_or_else(|| Status::unavailable("this controller is starting or stopping"))
    }
}

#[tonic::async_trait]
impl controller_admin_server::ControllerAdmin for Service {
    async fn scrub(&self, _: Request<ScrubRequest>) -> Result<Response<ScrubReport>, Status> {
        self.0.clone().scrub().await.map(Response::new)
    }
}
