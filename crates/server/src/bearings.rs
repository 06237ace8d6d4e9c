//! What a node remembers of its cluster, for the time before it has the metadata: the format, and whom to ask.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ottla_log::disk::Disk;
use ottla_log::sealed::{self, SealError};
use ottla_metadata::Image;
use ottla_protocol::{Uuid, structures};
use ottla_rpc::Traffic;
use ottla_rpc::controller::directory_client::DirectoryClient;
use ottla_rpc::controller::directory_server::{self, DirectoryServer};
use ottla_rpc::controller::{LocateRequest, Located};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use crate::{Config, DataFolder, Fatal};

const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEARD_OF: usize = 64;

structures! {
    struct Stored {
        /// Of the metadata that this was taken from.
        version: i64,
        format: i32,
        recoveries: u32,
        controllers: Vec<Contact>,
    }
    struct Contact {
        id: i32,
        address: String,
    }
}

pub struct Bearings {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    stored: Mutex<Stored>,
    /// Held while the file is written, so that readers need not wait for the disk.
    writing: Mutex<()>,
    heard_of: Mutex<Vec<String>>,
    pub recoveries_at_start: u32,
}

impl Bearings {
    pub(crate) fn read(disk: Arc<dyn Disk>, path: PathBuf) -> io::Result<Self> {
        let stored: Stored = match disk.read(&path).map(|bytes| sealed::unseal(&bytes)) {
            Ok(Ok(stored)) => stored,
            Ok(Err(newer @ SealError::NewerFormat(_))) => return Err(io::Error::other(newer)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // The metadata brings it all again.
            _ => Stored::default(),
        };
        let (writing, heard_of) = Default::default();
        Ok(Self { disk, path, recoveries_at_start: stored.recoveries, stored: stored.into(), writing, heard_of })
    }

    /// 0 until the node has been in a cluster.
    pub(crate) fn format(&self) -> i32 {
        self.stored.lock().format
    }

    /// To be called before anything is done on the word of `image`.
    pub fn follow(&self, config: &Config, image: &Image) -> Result<(), Fatal> {
        let format = image.cluster.format;
        if format > config.formats.newest {
            return Err(Fatal(format!("the cluster {}", config.formats.mismatch(format))));
        }
        let contacts = image.controllers.values().map(|node| Contact { id: node.id, address: node.address.clone() });
        let controllers: Vec<_> = contacts.collect();
        self.update(|old| {
            let is_news = image.version >= old.version && (old.format, &old.controllers) != (format, &controllers);
            is_news.then(|| Stored { version: image.version, format, controllers: controllers.clone(), ..*old })
        })
    }

    /// To be called once the broker's replicas match metadata that has seen so many.
    pub fn note_recoveries(&self, recoveries: u32) -> Result<(), Fatal> {
        self.update(|old| (old.recoveries != recoveries).then(|| Stored { recoveries, ..old.clone() }))
    }

    fn update(&self, change: impl Fn(&Stored) -> Option<Stored>) -> Result<(), Fatal> {
        let changed = || change(&self.stored.lock());
        if changed().is_some()
            && let _turn = self.writing.lock()
            && let Some(new) = changed()
        {
            let unwritable = |error| Fatal(format!("cannot write {}: {error}", self.path.display()));
            self.disk.replace(&self.path, &sealed::seal(&new)).map_err(unwritable)?;
            *self.stored.lock() = new;
        }
        Ok(())
    }

    /// Where the leading controller may be, this node included.
    pub fn contacts(&self, config: &Config) -> Vec<String> {
        let mut all: Vec<_> = config.voters.iter().map(|voter| voter.address.to_string()).collect();
        all.extend(config.roles.controller.then(|| config.rpc.advertised.to_string()));
        all.extend(self.other_controllers(config).into_iter().map(|(_, address)| address));
        all.extend(config.join.iter().map(ToString::to_string).chain(self.heard_of.lock().clone()));
        let mut seen = std::collections::HashSet::new();
        all.retain(|address| seen.insert(address.clone()));
        all
    }

    /// Whether the node has been in a cluster, and was its only controller.
    pub fn was_alone(&self, config: &Config) -> bool {
        matches!(&self.stored.lock().controllers[..], [only] if only.id == config.node_id)
    }

    pub fn other_controllers(&self, config: &Config) -> Vec<(i32, String)> {
        let stored = self.stored.lock();
        let others = stored.controllers.iter().filter(|contact| contact.id != config.node_id);
        others.map(|contact| (contact.id, contact.address.clone())).collect()
    }
}

/// Asks the nodes that this one knows of for the controllers that they know.
pub async fn discover(config: &Config, folder: &DataFolder) {
    let mut found = Vec::new();
    for address in folder.bearings.contacts(config) {
        let ask = async {
            DirectoryClient::new(config.dial(&address, Traffic::Control).await?).locate(LocateRequest {}).await
        };
        if let Ok(Ok(reply)) = timeout(ASK_TIMEOUT, ask).await
            && folder.cluster_id().is_none_or(|own| own == Uuid::from_slice(&reply.get_ref().cluster_id))
        {
            found.extend(reply.into_inner().controllers);
        }
    }
    found.sort();
    found.dedup();
    found.truncate(MAX_HEARD_OF);
    *folder.bearings.heard_of.lock() = found;
}

struct Directory(Arc<Config>, Arc<DataFolder>);

pub fn serve_directory(config: &Arc<Config>, folder: &Arc<DataFolder>, routes: &mut RoutesBuilder) {
    routes.add_service(DirectoryServer::new(Directory(config.clone(), folder.clone())));
}

#[tonic::async_trait]
impl directory_server::Directory for Directory {
    async fn locate(&self, _: Request<LocateRequest>) -> Result<Response<Located>, Status> {
        let Self(config, folder) = self;
        let controllers =
            folder.bearings.stored.lock().controllers.iter().map(|contact| contact.address.clone()).collect::<Vec<_>>();
        let controllers = if controllers.is_empty() {
            config.voters.iter().map(|voter| voter.address.to_string()).collect()
        } else {
            controllers
        };
        Ok(Response::new(Located { controllers, cluster_id: folder.cluster_id().unwrap_or_default().to_bytes() }))
    }
}
