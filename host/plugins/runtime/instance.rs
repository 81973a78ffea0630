//! Makes and calls one sandboxed instance of a plugin.

use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower, ResourceTable};
use wasmtime::error::Context;
use wasmtime::{Result, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::abi::{self, EventIn, FeedIn, Function};
use super::memory_limit::Limiter;
use super::output::Output;
use super::processing::{Lookups, Message, Published, Reply};
use crate::model::limits::{MIB, RECORD_BYTES};
use crate::model::{Role, Selector};
use crate::plugins::Plugin;

/// WASI's streams and timers live in the host's memory, outside the instance's own limit.
const WASI_RESOURCES: usize = 1000;
/// The next tick may be a microsecond away, and only a call that outlasts a whole slice is to yield.
const FIRST_TURN_TICKS: u64 = 2;

/// A plugin may have the host copy this much in one go. wasmtime's default is 128 MiB.
pub(crate) fn result_bytes(role: Role) -> usize {
    if role == Role::Processor { 2 * RECORD_BYTES } else { 16 * MIB }
}

pub(crate) struct Host {
    wasi: WasiCtx,
    resources: ResourceTable,
    limiter: Limiter,
    pub output: Output,
    pub lookups: Lookups,
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

/// Each role has one function, whose types are checked once.
pub(crate) enum RoleFunction {
    Evaluate(Function<(EventIn<'static>,), abi::FilterVerdict>),
    Links(Function<(EventIn<'static>, FeedIn<'static>), Vec<abi::Link>>),
    Write(Function<(EventIn<'static>, FeedIn<'static>, abi::Entry), Vec<abi::Entry>>),
    Process(Function<(Published<'static>, Option<Reply>), Vec<Message>>),
}

type Select = Function<(), Option<Vec<Vec<abi::Test>>>>;

pub(crate) struct Instance {
    store: Store<Host>,
    pub configure: Function<(&'static str,), ()>,
    pub role_function: RoleFunction,
    select: Option<Select>,
    instance: wasmtime::component::Instance,
}

impl Instance {
    pub async fn new(plugin: &Plugin, output: &Output, lookups: &Lookups) -> Result<Self> {
        let mut wasi = WasiCtx::builder();
        wasi.stdout(output.clone()).stderr(output.clone()).max_random_size(MIB as u64);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(WASI_RESOURCES);
        let limiter = Limiter::new(plugin.sandbox.memory.0);
        let host =
            Host { wasi: wasi.build(), resources, limiter, output: output.clone(), lookups: lookups.clone() };

        let linked = &plugin.module.linked;
        let mut store = Store::new(linked.engine(), host);
        store.limiter(|host| &mut host.limiter);
        store.set_hostcall_fuel(result_bytes(plugin.role));
        store.epoch_deadline_async_yield_and_update(1);
        store.set_epoch_deadline(FIRST_TURN_TICKS);
        let instance = linked.instantiate_async(&mut store).await?;

        let interface = instance.get_export_index(&mut store, None, &abi::interface(plugin.role));
        let mut exports = Exports { instance, interface, store: &mut store };
        let configure = exports.function("configure")?;
        let role_function = match plugin.role {
            Role::Filter => RoleFunction::Evaluate(exports.function("evaluate")?),
            Role::FeedBuilder => RoleFunction::Links(exports.function("links")?),
            Role::FeedWriter => RoleFunction::Write(exports.function("write")?),
            Role::Processor => RoleFunction::Process(exports.function("process")?),
        };
        exports.interface = instance.get_export_index(&mut *exports.store, None, abi::SELECTOR);
        let has_selector = plugin.role == Role::Filter && exports.interface.is_some();
        let select = has_selector.then(|| exports.function("select")).transpose()?;
        Ok(Self { store, configure, role_function, select, instance })
    }

    pub async fn selector(&mut self) -> Result<Result<Option<Selector>, String>> {
        let Some(select) = self.select else { return Ok(Ok(None)) };
        let clause = |tests: Vec<abi::Test>| tests.into_iter().map(Into::into).collect();
        let selector = |clauses: Vec<_>| Selector { clauses: clauses.into_iter().map(clause).collect() };
        Ok(self.call(select, ()).await?.map(|clauses| clauses.map(selector)))
    }

    pub async fn description(&mut self) -> Result<Result<Option<String>, String>> {
        let interface = self.instance.get_export_index(&mut self.store, None, abi::DESCRIPTION);
        if interface.is_none() {
            return Ok(Ok(None));
        }
        let describe =
            Exports { instance: self.instance, interface, store: &mut self.store }.function("describe")?;
        Ok(self.call(describe, ()).await?.map(Some))
    }

    pub fn memory(&self) -> usize {
        self.store.data().limiter.used
    }

    pub async fn call<P, V>(&mut self, function: Function<P, V>, parameters: P) -> Result<Result<V, String>>
    where
        P: ComponentNamedList + Lower,
        V: Lift + 'static,
    {
        self.store.set_epoch_deadline(FIRST_TURN_TICKS);
        Ok(function.call_async(&mut self.store, parameters).await?.0)
    }
}

struct Exports<'a> {
    instance: wasmtime::component::Instance,
    interface: Option<ComponentExportIndex>,
    store: &'a mut Store<Host>,
}

impl Exports<'_> {
    fn function<P: ComponentNamedList + Lower, V: Lift>(&mut self, name: &str) -> Result<Function<P, V>> {
        let index = self.instance.get_export_index(&mut *self.store, self.interface.as_ref(), name);
        let index = index.with_context(|| format!("it has no function `{name}`"))?;
        let function = self.instance.get_typed_func(&mut *self.store, index);
        function.with_context(|| format!("its `{name}` is not that of feedweir:plugin@1.1.0"))
    }
}
