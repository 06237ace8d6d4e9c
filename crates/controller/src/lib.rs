//! Internal: the controller. It keeps the metadata in a Raft log and tells brokers of each change.
//!
//! It never imports the broker, and holds no records of any topic.

mod driver;
mod enrolment;
mod founding;
mod logging;
pub mod quorum;
mod recovery;
mod scrub;
mod service;
mod store;
mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ottla_metadata::{Image, schema};
use ottla_rpc::MAX_MESSAGE_BYTES;
use ottla_rpc::admin::controller_admin_server::ControllerAdminServer;
use ottla_rpc::controller::HelloReply;
use ottla_rpc::controller::controller_server::ControllerServer;
use ottla_rpc::controller::quorum_server::QuorumServer;
use ottla_server::metrics::Page;
use ottla_server::{Config, DataFolder, Fatal};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::service::RoutesBuilder;

use crate::driver::{Ending, Input};
pub use crate::recovery::Survivor;
use crate::store::Store;
pub use crate::store::{Edit, Item, OpenTree, StoreError, Tree, open_sled, verify_store};

/// Within the data folder.
pub const STORE_FOLDER: &str = "controller";

pub struct Controller {
    config: Arc<Config>,
    folder: Arc<DataFolder>,
    open_tree: OpenTree,
    scrub_turn: tokio::sync::Mutex<()>,
    /// What this node tells voters that have no state. `None` until the store is open.
    hello: Mutex<Option<HelloReply>>,
    /// The way to the Raft thread, while there is one.
    inputs: Mutex<Option<mpsc::Sender<Input>>>,
    witness: transport::Witness,
    addresses: transport::Addresses,
    has_met_a_rival: AtomicBool,
    /// `None` while Raft does not run.
    standing: Mutex<Option<Standing>>,
    stopping: tokio::sync::watch::Sender<bool>,
    /// Kept only on a node that has no broker to ask.
    image: Mutex<Arc<Image>>,
}

#[derive(Clone, Copy)]
struct Standing {
    knows_leader: bool,
    leads: bool,
    /// It is a member of the quorum, and the metadata has its address and formats.
    is_enrolled: bool,
    /// `None` while it has no metadata.
    recoveries: Option<u32>,
}

impl Controller {
    pub fn new(
        config: Arc<Config>,
        folder: Arc<DataFolder>,
        open_tree: OpenTree,
        routes: &mut RoutesBuilder,
    ) -> Arc<Self> {
        let (scrub_turn, hello, inputs, witness, addresses, has_met_a_rival, standing, stopping) = Default::default();
        let controller = Arc::new(Self {
            config,
            folder,
            open_tree,
            scrub_turn,
            hello,
            inputs,
            witness,
            addresses,
            has_met_a_rival,
            standing,
            stopping,
            image: Mutex::default(),
        });
        let service = service::Service(controller.clone());
        routes.add_service(ControllerServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
        routes.add_service(ControllerAdminServer::new(service.clone()));
        routes.add_service(QuorumServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES));
        controller
    }

    /// Runs until [`stop`](Self::stop) has been called and leadership has been handed over.
    pub async fn run(self: Arc<Self>) -> Result<(), Fatal> {
        if self.config.voters.len() > 1 && self.folder.bearings.was_alone(&self.config) {
            tracing::warn!(
                "this folder's cluster has one controller, which does not wait for the others of --voters; \
                 they join it when they start on empty folders"
            );
        }
        let path = self.folder.path().join(STORE_FOLDER);
        let (disk, open_tree, place) = (self.folder.disk.clone(), self.open_tree, path.clone());
        let open = move || Store::open(disk, open_tree, &place);
        loop {
            let fault = match ottla_host::blocking(open.clone()).await.expect("a panic ends the process") {
                Ok((store, saved)) => match self.take_part(store, saved).await? {
                    Ending::Stopped => return Ok(()),
                    Ending::Forgetful => {
                        "the other voters have a history that it does not share, as after a restored backup or a recovery".to_owned()
                    }
                },
                Err(StoreError::Damaged(fault)) => fault,
                Err(error) => return Err(Fatal(format!("cannot open {}: {error}", path.display()))),
            };
            if self.config.voters.len() == 1 && self.folder.bearings.other_controllers(&self.config).is_empty() {
                return Err(Fatal(format!(
                    "{} is damaged ({fault}) and there is no other voter; restore it from a backup",
                    path.display()
                )));
            }
            *self.hello.lock() = None;
            let place = self
                .folder
                .set_aside(&path)
                .map_err(|error| Fatal(format!("cannot move {}: {error}", path.display())))?;
            tracing::warn!(
                "the Raft store cannot be trusted: {fault}. It is now in {}; rejoining as a new voter",
                place.display()
            );
        }
    }

    async fn take_part(self: &Arc<Self>, mut store: Store, mut saved: quorum::Saved) -> Result<Ending, Fatal> {
        let mut stopping = self.stopping.subscribe();
        let cluster_id = tokio::select! {
            found = founding::find_cluster(self, &mut store, &mut saved) => found?,
            _ = stopping.wait_for(|stopping| *stopping) => return Ok(Ending::Stopped),
        };
        if self.folder.bearings.was_alone(&self.config) {
            enrolment::check_company(self, cluster_id).await?;
        }
        let joining = tokio::spawn(enrolment::keep(self.clone(), cluster_id, store.raft_id()));
        let scrubbing = tokio::spawn(self.clone().scrub_for_ever());
        let ending = driver::run(self.clone(), cluster_id, store, saved).await;
        joining.abort();
        scrubbing.abort();
        ending
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
        drop(self.send(Input::Wake));
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.lock().clone()
    }

    pub fn is_ready(&self) -> bool {
        self.standing.lock().is_some_and(|own| own.knows_leader)
    }

    pub fn describe(&self, page: &Page) {
        let leads = self.standing.lock().is_some_and(|own| own.leads);
        page.gauge("ottla_controller_leads", "1 on the controller that leads.", leads);
    }

    fn record(&self) -> schema::Controller {
        let (id, address, formats) = (self.config.node_id, self.config.rpc.advertised.to_string(), self.config.formats);
        schema::Controller {
            id,
            address,
            folder_id: self.folder.id().to_bytes(),
            formats: Some(formats),
            leaving: false,
        }
    }

    fn send(&self, input: Input) -> Result<(), Status> {
        let sent = self.inputs.lock().as_ref().is_some_and(|inputs| inputs.try_send(input).is_ok());
        if sent {
            Ok(())
        } else {
            Err(Status::unavailable("this controller is waiting for the other voters, or is overloaded"))
        }
    }
}
