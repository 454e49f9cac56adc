//! Filters that an operator supplies as WebAssembly modules.

use wasmi::errors::{ErrorKind, InstantiationError, MemoryError};
use wasmi::{
    CompilationMode, Config, EnforcedLimits, Engine, Instance, Memory, Module, Store, StoreLimits, StoreLimitsBuilder,
    TrapCode, TypedFunc,
};

use crate::Subject;

/// Bounds the time to compile a module, and the size of the group's record that carries it.
const MAX_MODULE_BYTES: usize = 256 * 1024;
/// Holds a body of 4 MiB, two working copies of it, and the module's own data.
const MAX_MEMORY_BYTES: usize = 16 * 1024 * 1024;
const MAX_TABLE_ELEMENTS: usize = 10_000;
const MAX_CALL_DEPTH: usize = 1000;
const MAX_STACK_BYTES: usize = 1024 * 1024;
/// A unit of fuel is about one instruction. A module gets this much for any message...
const BASE_FUEL: u64 = 1_000_000;
/// ...and this much more for each byte that it is shown, so that it can read a large body to its end.
const FUEL_PER_BYTE: u64 = 50;
const PAGE_BYTES: usize = 64 * 1024;

/// The address and the length of the tag, the keys, the properties and the body.
type Arguments = (u32, u32, u32, u32, u32, u32, u32, u32);

/// Why a module was refused, or gave no verdict on a message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FunctionError {
    /// The module is too large to be loaded.
    #[error("a module of {size_bytes} bytes passes the limit of {MAX_MODULE_BYTES}")]
    TooLarge {
        /// The module's size.
        size_bytes: usize,
    },
    /// The bytes are not WebAssembly that can run here.
    #[error("invalid module: {0}")]
    Invalid(String),
    /// The module asks for something outside itself.
    #[error("the module imports `{0}`, and a filter may import nothing")]
    Import(String),
    /// The module lacks this export, or it has another type.
    #[error("the module must export {0}")]
    Export(&'static str),
    /// The module ran too long.
    #[error("the module ran out of fuel ({BASE_FUEL} units, and {FUEL_PER_BYTE} per byte of the message)")]
    OutOfFuel,
    /// The module and the message together need too much memory.
    #[error("the module ran out of memory ({MAX_MEMORY_BYTES} bytes with the message, or its own lower maximum)")]
    OutOfMemory,
    /// The module stopped on an error.
    #[error("the module failed: {0}")]
    Trap(String),
}

impl From<wasmi::Error> for FunctionError {
    fn from(error: wasmi::Error) -> Self {
        match (error.as_trap_code(), error.kind()) {
            (Some(TrapCode::OutOfFuel), _) => Self::OutOfFuel,
            (Some(TrapCode::GrowthOperationLimited), _)
            | (_, ErrorKind::Instantiation(InstantiationError::FailedToInstantiateMemory(_))) => Self::OutOfMemory,
            _ => Self::Trap(error.to_string()),
        }
    }
}

impl From<MemoryError> for FunctionError {
    fn from(_: MemoryError) -> Self {
        Self::OutOfMemory
    }
}

/// A compiled WebAssembly module that says keep or skip. Cloning it is cheap.
///
/// The module imports nothing and exports `memory` and `keep`. For each message, a new instance's memory is grown, the
/// message is copied into the new pages, and `keep` is called with eight `i32`: the address and the length of the tag,
/// the keys, the properties and the body. It returns an `i32`, of which only 0 means skip.
#[derive(Debug, Clone)]
pub struct Function {
    module: Module,
}

impl Function {
    /// Compiles a module in the binary format, and starts it once to refuse one that could never give a verdict.
    pub fn load(wasm: &[u8]) -> Result<Self, FunctionError> {
        if wasm.len() > MAX_MODULE_BYTES {
            return Err(FunctionError::TooLarge { size_bytes: wasm.len() });
        }
        let mut config = Config::default();
        config
            .consume_fuel(true)
            // Lazy compilation would charge its fuel to whichever message came first.
            .compilation_mode(CompilationMode::Eager)
            .enforced_limits(EnforcedLimits::strict())
            .ignore_custom_sections(true)
            .set_max_recursion_depth(MAX_CALL_DEPTH)
            .set_max_stack_height(MAX_STACK_BYTES);
        let module =
            Module::new(&Engine::new(&config), wasm).map_err(|error| FunctionError::Invalid(error.to_string()))?;
        if let Some(import) = module.imports().next() {
            return Err(FunctionError::Import(format!("{}.{}", import.module(), import.name())));
        }
        Sandbox::start(&module, 1)?;
        Ok(Self { module })
    }

    /// The module's verdict. Each message meets an instance of its own, so none affects the next.
    pub fn keeps(&self, message: &impl Subject) -> Result<bool, FunctionError> {
        let text = |name| message.property(name).unwrap_or_default().as_bytes();
        let parts = [text("TAGS"), text("KEYS"), message.properties(), message.body()];
        let mut sandbox = Sandbox::start(&self.module, parts.iter().map(|part| part.len()).sum())?;
        let [tag, keys, properties, body] = parts.map(|part| sandbox.place(part));
        let (tag, keys, properties, body) = (tag?, keys?, properties?, body?);
        let arguments = (tag.0, tag.1, keys.0, keys.1, properties.0, properties.1, body.0, body.1);
        Ok(sandbox.keep.call(&mut sandbox.store, arguments)? != 0)
    }
}

/// An instance that lives for one message.
struct Sandbox {
    store: Store<StoreLimits>,
    memory: Memory,
    keep: TypedFunc<Arguments, i32>,
    /// The address for the next part of the message.
    free: usize,
}

impl Sandbox {
    /// Runs the module's start function, if it has one, and makes room for a message.
    fn start(module: &Module, message_bytes: usize) -> Result<Self, FunctionError> {
        let limits = StoreLimitsBuilder::new()
            .memories(1)
            .memory_size(MAX_MEMORY_BYTES)
            .tables(1)
            .table_elements(MAX_TABLE_ELEMENTS)
            .trap_on_grow_failure(true);
        let mut store = Store::new(module.engine(), limits.build());
        store.limiter(|limits| limits);
        store.set_fuel(BASE_FUEL)?;
        let instance = Instance::new(&mut store, module, &[])?;
        let memory = instance.get_memory(&store, "memory").ok_or(FunctionError::Export("a memory named `memory`"))?;
        let keep = instance
            .get_typed_func(&store, "keep")
            .map_err(|_| FunctionError::Export("a function `keep` from eight i32 to one i32"))?;
        let free = memory.data_size(&store);
        memory.grow(&mut store, message_bytes.div_ceil(PAGE_BYTES) as u64)?;
        store.set_fuel(store.get_fuel()? + FUEL_PER_BYTE * message_bytes as u64)?;
        Ok(Self { store, memory, keep, free })
    }

    /// Copies bytes in, and returns their address and length, which the limit on memory keeps within 32 bits.
    fn place(&mut self, bytes: &[u8]) -> Result<(u32, u32), FunctionError> {
        let address = self.free;
        self.memory.write(&mut self.store, address, bytes)?;
        self.free += bytes.len();
        Ok((address as u32, bytes.len() as u32))
    }
}
