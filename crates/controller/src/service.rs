//! The controller's gRPC services: thin doors to the Raft thread.

use std::sync::Arc;

use ottla_protocol::Uuid;
use ottla_rpc::controller::*;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::driver::Input;
use crate::quorum::node_of;
use crate::{Controller, transport};

#[derive(Clone)]
pub struct Service(pub Arc<Controller>);

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.0.send(input(reply))?;
        answer.await.map_err(|_| Status::unavailable("this controller does not lead"))
    }
}

pub fn check_cluster(controller: &Controller, cluster_id: &[u8]) -> Result<(), Status> {
    if controller.folder.cluster_id() == Some(Uuid::from_slice(cluster_id)) {
        return Ok(());
    }
    Err(Status::failed_precondition("this node belongs to another cluster, or to none yet"))
}

#[tonic::async_trait]
impl controller_server::Controller for Service {
    type SessionStream = ReceiverStream<Result<Update, Status>>;

    async fn execute(&self, request: Request<Commands>) -> Reply<Outcomes> {
        self.ask(|reply| Input::Execute(request.into_inner().commands, reply)).await.map(Response::new)
    }

    async fn session(&self, request: Request<Streaming<Heartbeat>>) -> Reply<Self::SessionStream> {
        let (image, updates) = self.ask(Input::Subscribe).await?;
        let (outgoing, stream) = mpsc::channel(16);
        drop(outgoing.try_send(Ok(Update { kind: Some(update::Kind::Snapshot(image.to_snapshot())) })));
        tokio::spawn(keep_session(self.0.clone(), request.into_inner(), updates, outgoing));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn describe_quorum(&self, _: Request<DescribeQuorumRequest>) -> Reply<QuorumState> {
        let mut state = self.ask(Input::Describe).await?;
        for member in &mut state.members {
            let voter = self.0.config.voters.iter().find(|voter| voter.id == member.node_id);
            member.address = voter.map(|voter| voter.address.to_string()).unwrap_or_default();
        }
        Ok(Response::new(state))
    }
}

async fn keep_session(
    controller: Arc<Controller>,
    mut heartbeats: Streaming<Heartbeat>,
    mut updates: broadcast::Receiver<Update>,
    outgoing: mpsc::Sender<Result<Update, Status>>,
) {
    let mut broker = None;
    let listen = async {
        while let Ok(Some(heartbeat)) = heartbeats.message().await {
            check_cluster(&controller, &heartbeat.cluster_id)?;
            broker = heartbeat.broker;
            controller.send(Input::Heartbeat(heartbeat))?;
        }
        Ok::<_, Status>(())
    };
    let tell = async {
        while let Ok(update) = updates.recv().await
            && outgoing.send(Ok(update)).await.is_ok()
        {}
    };
    tokio::select! {
        _ = listen => {}
        () = tell => {}
    }
    drop(broker.map(|broker| controller.send(Input::Disconnected(broker))));
}

#[tonic::async_trait]
impl quorum_server::Quorum for Service {
    async fn hello(&self, _: Request<HelloRequest>) -> Reply<HelloReply> {
        self.0.hello.lock().clone().map(Response::new).ok_or_else(|| Status::unavailable("it is starting"))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinReply> {
        let JoinRequest { cluster_id, raft_id } = request.into_inner();
        check_cluster(&self.0, &cluster_id)?;
        if self.0.config.voters.iter().all(|voter| voter.id != node_of(raft_id)) {
            return Err(Status::failed_precondition("that node is not among the voters"));
        }
        self.ask(|reply| Input::Join(raft_id, reply)).await.map(|done| Response::new(JoinReply { done }))
    }

    async fn deliver(&self, request: Request<Streaming<Envelope>>) -> Reply<DeliverReply> {
        // A task of its own, because this future is dropped when the connection breaks.
        let received = tokio::spawn(transport::receive(self.0.clone(), request.into_inner())).await;
        received.map_err(|_| Status::unavailable("it is stopping"))?.map(|()| Response::new(DeliverReply {}))
    }
}
