//! The operations of one connection, in the order in which they came.

use futures_util::FutureExt;
use ogive_model::Result;
use ogive_protocol::frame::Command;

use super::execute::{Plan, execute};
use super::router::{Route, Router};
use super::sends::Gathered;
use super::{Answer, Frame, Session, to_master, vouch};
use crate::access::Remaining;
use crate::{Call, Caller, Operation, Origin, Runs, Waits};

/// Takes the operations of one connection, and keeps their writes in order: here, and on the way to the leader.
///
/// Those that arrive together are one *read*, which [`Pipeline::end_of_read`] ends.
pub struct Pipeline {
    pub(super) session: Session,
    /// Set if the shard elects its leader.
    router: Option<Router>,
    pub(super) sends: Gathered,
}

impl Pipeline {
    pub(super) fn new(session: Session) -> Self {
        let router = session.service().raft().map(|raft| Router::new(raft.clone(), session.context.origin));
        Self { session, router, sends: Gathered::default() }
    }

    /// Checks and routes an operation. To keep its place in the order, poll the result once before the next call.
    pub fn call<O: Operation>(
        &mut self,
        caller: &Caller,
        operation: O,
        frame: Frame<'_>,
    ) -> Result<impl Future<Output = Result<Answer<O::Reply>>> + Send + use<O>> {
        let access = self.session.service().access();
        let remaining = access.check(caller, O::NAME, O::WAITS == Waits::Messages, |check| operation.check(check))?;
        let is_for_catalog = matches!(O::RUNS, Runs::Catalog | Runs::CatalogOrMaster)
            && self.session.service().followed_cluster().is_some();
        let route = if is_for_catalog { Route::Here } else { self.route(O::RUNS, frame)? };
        let Session { context, forwarding } = &self.session;
        if operation.is_heartbeat() {
            forwarding.keep_leases(context);
        }

        let plan = match route {
            _ if is_for_catalog => {
                let request = self.for_leader(caller, &operation, frame, remaining.as_deref());
                Plan::Leader(forwarding.forward_to_catalog(context, request).boxed())
            }
            Route::Here if O::RUNS == Runs::CatalogOrMaster && to_master::takes(&context.service, frame) => {
                Plan::Master(Box::new(frame.to_command()))
            }
            Route::Here => Plan::Here,
            Route::HereFirst(deadline) => {
                let request = self.for_leader(caller, &operation, frame, remaining.as_deref());
                Plan::HereFirst(Box::new((forwarding.clone(), request, deadline)))
            }
            Route::Leader(deadline) => {
                let request = self.for_leader(caller, &operation, frame, remaining.as_deref());
                Plan::Leader(forwarding.forward(context, request, O::WAITS, deadline).boxed())
            }
        };

        let forwarded_member = match frame.received_header() {
            Some(header) if context.origin == Origin::Follower && operation.member_of().is_some() => {
                vouch::named_member(header)
            }
            _ => None,
        };
        let asked_at = match frame.received_header() {
            Some(header) if matches!(O::RUNS, Runs::Catalog | Runs::CatalogOrMaster) => vouch::named_shard(header),
            _ => None,
        };
        let call = Call {
            context: context.clone(),
            caller: caller.clone(),
            forwarded_member: forwarded_member.map(Into::into),
            asked_at: asked_at.map(Into::into),
        };
        Ok(execute(call, operation, plan, remaining))
    }

    /// Whether this node leads, and goes on doing so for the operations of the current read.
    #[inline]
    pub fn admit(&mut self) -> bool {
        self.router.as_mut().is_none_or(|router| router.admit(&self.session.forwarding))
    }

    #[inline]
    pub(super) fn route(&mut self, runs: Runs, frame: Frame<'_>) -> Result<Route> {
        match &mut self.router {
            Some(router) => router.route(runs, frame, &self.session.forwarding),
            None => Ok(Route::Here),
        }
    }

    /// The operation's frame, with what the leader must know of its client.
    fn for_leader<O: Operation>(
        &self,
        caller: &Caller,
        operation: &O,
        frame: Frame<'_>,
        remaining: Option<&Remaining>,
    ) -> Command {
        let mut request = frame.to_command();
        let filters_a_list = O::RUNS == Runs::LeaderIfAny && caller.needs_grants();
        if filters_a_list || remaining.is_some_and(Remaining::needs_message) {
            vouch::name_user(&mut request, caller.name(), caller.source());
        }
        if let Some(group) = operation.member_of()
            && let Some(id) = self.session.service().members().member_id(self.session.connection(), group)
        {
            vouch::name_member(&mut request, &id);
        }
        if operation.takes_renewed_leases() {
            self.session.forwarding.note_renewed_leases();
        }
        request
    }

    /// All operations of one read have been handed over, and its sends have been [submitted](Pipeline::submit_sends).
    pub fn end_of_read(&mut self) {
        assert!(self.sends.is_empty(), "the sends of a read are submitted before it ends");
        if let Some(router) = &mut self.router {
            router.end_of_read();
        }
    }

    /// All that the client has sent so far has been handed over.
    pub fn caught_up(&mut self) {
        if let Some(router) = &mut self.router {
            router.caught_up();
        }
    }

    /// Nothing should be read from the client while this is false. It changes when an operation is answered.
    pub fn takes_requests(&self) -> bool {
        self.router.as_ref().is_none_or(|router| router.takes_requests(&self.session.forwarding))
    }
}
