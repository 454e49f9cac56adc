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
/// The fuel that a module gets for any message. A unit is about one instruction.
const BASE_FUEL: u64 = 1_000_000;
/// The further fuel for each byte that a module is shown, so that it can read a large body to its end.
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
        if let ErrorKind::Instantiation(InstantiationError::FailedToInstantiateMemory(_)) = error.kind() {
            return Self::OutOfMemory;
        }
        match error.as_trap_code() {
            Some(TrapCode::OutOfFuel) => Self::OutOfFuel,
            Some(TrapCode::GrowthOperationLimited) => Self::OutOfMemory,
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

        let module = Module::new(&engine(), wasm).map_err(|error| FunctionError::Invalid(error.to_string()))?;
        if let Some(import) = module.imports().next() {
            return Err(FunctionError::Import(format!("{}.{}", import.module(), import.name())));
        }

        Sandbox::start(&module, 1)?;
        Ok(Self { module })
    }

    /// The module's verdict. Each message meets an instance of its own, so none affects the next.
    pub fn keeps(&self, message: &impl Subject) -> Result<bool, FunctionError> {
        // A module sees a missing tag, or missing keys, as empty.
        let tag = message.property("TAGS").unwrap_or_default().as_bytes();
        let keys = message.property("KEYS").unwrap_or_default().as_bytes();
        let properties = message.properties();
        let body = message.body();

        let mut sandbox = Sandbox::start(&self.module, tag.len() + keys.len() + properties.len() + body.len())?;
        let tag = sandbox.copy_in(tag)?;
        let keys = sandbox.copy_in(keys)?;
        let properties = sandbox.copy_in(properties)?;
        let body = sandbox.copy_in(body)?;

        let arguments = (
            tag.address,
            tag.length,
            keys.address,
            keys.length,
            properties.address,
            properties.length,
            body.address,
            body.length,
        );
        let verdict = sandbox.keep.call(&mut sandbox.store, arguments)?;
        Ok(verdict != 0)
    }
}

/// An interpreter that counts fuel and bounds a module's stack.
fn engine() -> Engine {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        // Lazy compilation would charge its fuel to whichever message came first.
        .compilation_mode(CompilationMode::Eager)
        .enforced_limits(EnforcedLimits::strict())
        .ignore_custom_sections(true)
        .set_max_recursion_depth(MAX_CALL_DEPTH)
        .set_max_stack_height(MAX_STACK_BYTES);
    Engine::new(&config)
}

/// Where a part of the message lies in a module's memory. The limit on memory keeps both numbers within 32 bits.
struct Region {
    address: u32,
    length: u32,
}

/// An instance that lives for one message.
struct Sandbox {
    store: Store<StoreLimits>,
    memory: Memory,
    keep: TypedFunc<Arguments, i32>,
    /// Where the next part of the message goes.
    next_address: usize,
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

        let next_address = memory.data_size(&store);
        memory.grow(&mut store, message_bytes.div_ceil(PAGE_BYTES) as u64)?;
        let fuel = store.get_fuel()? + FUEL_PER_BYTE * message_bytes as u64;
        store.set_fuel(fuel)?;
        Ok(Self { store, memory, keep, next_address })
    }

    /// Copies a part of the message behind the parts that are there.
    fn copy_in(&mut self, bytes: &[u8]) -> Result<Region, FunctionError> {
        let address = self.next_address;
        self.memory.write(&mut self.store, address, bytes)?;
        self.next_address += bytes.len();
        Ok(Region { address: address as u32, length: bytes.len() as u32 })
    }
}
