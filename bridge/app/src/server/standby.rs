//! A node of a failover group, until it takes over. Only its admin port is open.

use std::{net::SocketAddr, pin::Pin};

use anyhow::{Result, bail};
use mqhook_core::secret::Secret;
use mqhook_failover::{Address, Config, Member};
use mqhook_http::AdminPort;
use mqhook_monitoring::StandbyMonitor;
use mqhook_store::{Replica, Store};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    base::{Base, bind_admin, cannot_open, serve_admin},
    listener::Listener,
};
use crate::{settings::Settings, token};

type Promotion = Pin<Box<dyn Future<Output = Result<Store, mqhook_failover::Error>>>>;

pub struct Standby {
    pub member: Member,
    promotion: Promotion,
    admin: Listener,
    token: watch::Sender<Secret>,
    _serving: AbortOnDropHandle<()>,
}

fn open_replica(settings: &Settings) -> Result<Replica> {
    let data_dir = settings.data_dir()?;
    let (quota, _) = settings.store_limits();
    Replica::open(&data_dir, quota).map_err(|error| cannot_open(&data_dir, error))
}

fn join(
    settings: &Settings,
    address: Address,
    replica: Replica,
    admin: SocketAddr,
) -> Result<(Member, Promotion)> {
    let system = rustix::system::uname();
    let is_generated = settings.admin.token.is_none();
    let config = Config {
        address,
        name: format!("{}:{}", system.nodename().to_string_lossy(), admin.port()),
        retention: settings.store_limits().1,
        generated_token: token::read(settings)?.filter(|_| is_generated),
    };
    let (member, promotion) = Member::join(replica, config)?;
    Ok((member, Box::pin(promotion)))
}

/// Takes over for the time of one command, if no node is active.
pub async fn open_group_store(settings: &Settings, address: Address) -> Result<(Store, Member)> {
    let replica = open_replica(settings)?;
    let (member, promotion) = join(settings, address, replica, settings.admin.listen.0)?;
    tokio::select! {
        store = promotion => return Ok((store?, member)),
        () = member.standing_by() => {}
    }
    let cause = member.outage();
    member.leave().await;
    bail!(cause.unwrap_or("another node of the failover group is active; run this there".into()))
}

impl Standby {
    pub fn start(settings: &Settings, address: Address) -> Result<Self> {
        let replica = open_replica(settings)?;
        let token = watch::Sender::new(token::read_or_generate(settings)?);
        let admin = bind_admin(settings)?;
        let (member, promotion) = join(settings, address, replica, admin.address)?;
        let port = AdminPort::of_standby(StandbyMonitor::new(member.clone(), token.subscribe()));
        let serving = tokio::spawn(serve_admin(admin.clone(), port, Default::default()));
        Ok(Self {
            member,
            promotion,
            admin,
            token,
            _serving: AbortOnDropHandle::new(serving),
        })
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address
    }

    /// Reads the admin port's certificate again.
    pub fn renew_certificate(&self) -> Result<()> {
        self.admin.tls.as_ref().map_or(Ok(()), |tls| tls.reload())
    }

    /// Replaces this node's generated token by the group's, so that one token works whichever node is active.
    fn adopt_token(&self, settings: &Settings) -> Result<()> {
        if settings.admin.token.is_none()
            && let Some(token) = self.member.admin_token()
            && token != *self.token.borrow()
        {
            token::write(settings, &token)?;
            self.token.send_replace(token);
        }
        Ok(())
    }

    /// Waits until this node is the active one. It may be cancelled, and called again.
    pub async fn promoted(&mut self, settings: &Settings) -> Result<Base> {
        loop {
            self.adopt_token(settings)?;
            let own = self.token.borrow().clone();
            tokio::select! {
                biased;
                () = self.member.admin_token_differs(&own), if settings.admin.token.is_none() => {}
                store = &mut self.promotion => {
                    return Ok(Base {
                        store: store?,
                        token: own,
                        admin: self.admin.clone(),
                        member: Some(self.member.clone()),
                    });
                }
            }
        }
    }
}
