"""What each metric measures, as a sum of the signals in `workload`.

A term is `signal`, with an optional `/divisor` and `*factor`. An empty sum is a metric that compute work leaves at 0.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

# Names for sums, which terms can use like signals.
SUMS = {
    "alu0": "fp64 + fp32 + fp16",
    "xmx": "xmx_fp16 + xmx_bf16 + xmx_int8",
    "send": "active/16",
    "control": "active/32",
    "issued": "alu0 + int32 + xmx + send + control",
    "threads": "occupancy/4096",
    "kernels": "busy/1000000",
    "l3_read": "l3_read_hit + l3_read_miss",
    "l3_write": "l3_write_hit + l3_write_miss",
    "l3_hit": "l3_read_hit + l3_write_hit",
    "l3_miss": "l3_read_miss + l3_write_miss",
    "l3": "l3_read + l3_write",
    "l1_read": "l3_read*2",  # Half of all accesses hit the first-level cache.
    "l1_write": "l3_write*2",
}

# How the sum becomes a value: as it is; in percent of the tile's clocks, or of all engines' clocks; per nanosecond;
# per microsecond; or, from the clocks in which two pipes overlap, instructions per clock.
Form = Literal["count", "tile_share", "engine_share", "per_ns", "per_us", "per_pipe_clock"]


class Recipe(NamedTuple):
    form: Form
    unit: str
    terms: str
    description: str
    component: str


def _recipes(component: str, form: Form, unit: str, table: str) -> dict[str, Recipe]:
    """Read entries of two lines: `NAME NAME = terms`, then a description."""
    lines = [line.strip() for line in table.strip().splitlines()]
    recipes = {}
    for definition, description in zip(lines[::2], lines[1::2], strict=True):
        names, terms = definition.split("=")
        recipes.update(dict.fromkeys(names.split(), Recipe(form, unit, terms.strip(), description, component)))
    return recipes


def _unused(form: Form, unit: str, names: str) -> dict[str, Recipe]:
    return dict.fromkeys(names.split(), Recipe(form, unit, "", "Not simulated: always 0.", "Other"))


def _slots() -> dict[str, Recipe]:
    """XVE_INST_EXECUTED_*, each with its utilization."""
    kinds = {
        "ALU0_ALL": ("alu0", "the floating-point pipe"),
        "ALU1_ALL": ("int32", "the integer pipe"),
        "ALU2_ALL": ("xmx", "the matrix pipe"),
        "XMX_ALL": ("xmx", "the matrix pipe"),
        "SEND_ALL": ("send", "messages to memory"),
        "CONTROL_ALL": ("control", "jumps"),
        "BARRIER": ("threads", "barriers"),
        "NONDIVERGENT": ("issued", "instructions that use every lane"),
        **{
            name: (name.lower(), f"{name.replace('_', ' ')} arithmetic")
            for name in ("FP16", "FP32", "FP64", "INT32", "XMX_FP16", "XMX_BF16", "XMX_INT8")
        },
    }
    recipes = {}
    for kind, (terms, use) in kinds.items():
        name = f"XVE_INST_EXECUTED_{kind}"
        recipes[name] = Recipe("count", "events", terms, f"Execution slots spent on {use}.", "Vector Engine")
        recipes[f"{name}_UTILIZATION"] = Recipe(
            "engine_share", "percent", terms, f"Share of all execution slots spent on {use}.", "Vector Engine"
        )
    for kind in ("BITCONV", "FP64_2ND", "INT16", "INT64", "MATH", "PREDICATION", "XMX_INT2", "XMX_INT4"):
        recipes |= _unused("count", "events", f"XVE_INST_EXECUTED_{kind}")
        recipes |= _unused("engine_share", "percent", f"XVE_INST_EXECUTED_{kind}_UTILIZATION")
    return recipes


def _banks() -> dict[str, Recipe]:
    return {
        f"L3_{outcome}_L3BANK{bank}": Recipe("count", "events", terms, f"{what} in one of 64 L3 banks.", "L3")
        for outcome, terms, what in (("HIT", "l3_hit/64", "Hits"), ("MISS", "l3_miss/64", "Misses"))
        for bank in range(8)
    }


# fmt: off
RECIPES: dict[str, Recipe] = {
    "GpuCoreClocks": Recipe("count", "cycles", "clocks", "Core clocks that passed.", "GPU"),
    "GpuSliceClocksCount": Recipe("count", "events", "clocks", "Slice clocks that passed.", "GPU"),
    "AvgGpuCoreFrequencyMHz": Recipe("per_us", "MHz", "clocks", "Mean frequency of the core clock.", "GPU"),
    "AvgGpuSliceFrequencyMHz": Recipe("per_us", "MHz", "clocks", "Mean frequency of the slice clock.", "GPU"),
    **_recipes("GPU", "tile_share", "percent", """
        GPU_BUSY GpuBusy ComputeBusy COMMAND_PARSER_COMPUTE_ENGINE_BUSY = busy
            Share of time in which the GPU had work.
        GPGPU_DISPATCH THREAD_DISPATCH_QUEUE0_ACTIVE THREADGROUP_DISPATCH_QUEUE0_INPUT_AVAILABLE = busy/8
            Share of time in which threads were being started.
    """),
    **_recipes("GPU", "count", "events", """
        GPGPU_THREADGROUP_COUNT = threads/8
            Thread groups started.
        COMMAND_PARSER_COMPUTE_ENGINE_DISPATCH_KERNEL_COUNT COMMAND_PARSER_FLUSH_COUNT = kernels
            Kernels run; each ends in a flush.
    """),
    **_slots(),
    **_recipes("Vector Engine", "engine_share", "percent", """
        XVE_ACTIVE XveActive EuActive = active
            Share of time in which a vector engine executed instructions.
        XVE_STALL XveStall EuStall = stall
            Share of time in which a vector engine held threads, but all of them waited.
        XVE_THREADS_OCCUPANCY_ALL XveThreadOccupancy EuThreadOccupancy = occupancy
            Share of the thread slots that were filled.
        XVE_STALL_ALUWR = DistStall
            Share of time stalled on the result of an earlier calculation.
        XVE_STALL_BARRIER = SyncStall
            Share of time stalled at a barrier.
        XVE_STALL_CONTROL = ControlStall
            Share of time stalled on a jump.
        XVE_STALL_INSTFETCH = InstrFetchStall
            Share of time stalled on fetching instructions.
        XVE_STALL_OTHER = OtherStall
            Share of time stalled for another reason.
        XVE_STALL_PIPESTALL = PipeStall
            Share of time stalled on a pipe in use.
        XVE_STALL_PS_DEPENDENCY = PSDepStall
            Share of time stalled on the order of pixel shaders.
        XVE_STALL_SBID = SbidStall
            Share of time stalled on a scoreboard token, mostly for a load.
        XVE_STALL_SENDWR XVE_SHARED_FUNCTION_ACCESS_HOLD = SendStall
            Share of time stalled on sending a message.
        FpuActive = alu0
            Share of time in which the floating-point pipe worked.
        EmActive = int32
            Share of time in which the integer and math pipe worked.
        XmxActive = xmx
            Share of time in which the matrix pipe worked.
        SendActive = send
            Share of time in which the message pipe worked.
        XveFpuFlt16 = fp16
            Share of time spent on FP16 arithmetic.
        XveFpuFlt32 = fp32
            Share of time spent on FP32 arithmetic.
        XveFpuFlt64 = fp64
            Share of time spent on FP64 arithmetic.
        XVE_PIPE_ALU0_AND_ALU1_ACTIVE XveFpuEmActive EuFpuEmActive = with_int
            Share of time in which the floating-point and integer pipes both worked.
        XVE_PIPE_ALU0_AND_ALU2_ACTIVE XVE_PIPE_ALU0_AND_XMX_ACTIVE XveFpuXmxActive = with_xmx
            Share of time in which the floating-point and matrix pipes both worked.
        XVE_MULTIPLE_PIPE_ACTIVE = with_int + with_xmx
            Share of time in which several pipes worked.
    """),
    **_recipes("Vector Engine", "per_pipe_clock", "number", """
        XveAvgIpcRate EuAvgIpcRate = with_int
            Instructions per clock in which the floating-point or the integer pipe worked.
    """),
    **_recipes("Vector Engine", "count", "events", """
        XVE_BUSY = active + stall
            Clocks in which a vector engine held threads, summed over the engines.
        XVE_INST_ISSUED_ALL = issued
            Instructions issued.
        ICACHE_HIT = active/4
            Hits in the instruction cache.
        ICACHE_MISS = InstrFetchStall/256
            Misses in the instruction cache.
    """),
    **_recipes("Vector Engine", "count", "threads", """
        XVE_COMPUTE_THREAD_COUNT CsThreads = threads
            Compute threads started.
    """),
    **_recipes("Vector Engine", "count", "messages", """
        XVE_BARRIER_MESSAGE_COUNT ShaderBarriers = threads
            Barrier messages.
        XVE_LOAD_STORE_CACHE_READ_MESSAGE_COUNT = l1_read
            Read messages to the first-level cache.
        XVE_LOAD_STORE_CACHE_WRITE_MESSAGE_COUNT = l1_write
            Write messages to the first-level cache.
        ShaderMemoryAccesses = l3
            Messages that went on to the L3 cache.
        XVE_SLM_READ_MESSAGE_COUNT SlmReads = slm
            Reads of shared local memory.
        XVE_SLM_WRITE_MESSAGE_COUNT SlmWrites = slm
            Writes to shared local memory.
    """),
    **_recipes("L1 Cache", "count", "bytes", """
        SLM_BYTE_READ SlmBytesRead = slm*64
            Bytes read from shared local memory.
        SLM_BYTE_WRITE SlmBytesWritten = slm*64
            Bytes written to shared local memory.
        LOAD_STORE_CACHE_BYTE_READ DATAPORT_BYTE_READ = l1_read*64
            Bytes read from the first-level cache.
        LOAD_STORE_CACHE_BYTE_WRITE DATAPORT_BYTE_WRITE = l1_write*64
            Bytes written to the first-level cache.
    """),
    **_recipes("L1 Cache", "count", "events", """
        LOAD_STORE_CACHE_ACCESS LOAD_STORE_CACHE_NUMBER_OF_BANK_ACCESS_COUNT = l1_read + l1_write
            Accesses to the first-level cache.
        LOAD_STORE_CACHE_HIT = l3
            Hits in the first-level cache.
        XVE_LOAD_STORE_CACHE_REGISTER_REQUEST_COUNT = l1_write
            Registers sent to the first-level cache.
        XVE_LOAD_STORE_CACHE_REGISTER_RESPONSE_COUNT = l1_read
            Registers filled from the first-level cache.
        SLM_ACCESS_COUNT = slm*2
            Accesses to shared local memory.
    """),
    **_banks(),
    **_recipes("L3", "count", "events", """
        L3_HIT LOAD_STORE_CACHE_L3_HIT = l3_hit
            Hits in the L3 cache.
        L3_MISS = l3_miss
            Misses in the L3 cache.
        L3_READ LOAD_STORE_CACHE_L3_READ = l3_read
            Lines read from the L3 cache.
        L3_WRITE LOAD_STORE_CACHE_L3_WRITE = l3_write
            Lines written to the L3 cache.
    """),
    **_recipes("L3", "count", "bytes", """
        L3_BYTE_READ = l3_read*64
            Bytes read from the L3 cache.
        L3_BYTE_WRITE = l3_write*64
            Bytes written to the L3 cache.
        L3ShaderThroughput = l3*64
            Bytes moved between the engines and the L3 cache.
    """),
    **_recipes("L3", "engine_share", "percent", """
        L3_BUSY L3_INPUT_AVAILABLE L3_OUTPUT_READY = SbidStall + SendStall
            Share of time in which the L3 cache served a waiting engine.
        LOAD_STORE_CACHE_INPUT_AVAILABLE LOAD_STORE_CACHE_OUTPUT_READY = SbidStall + SendStall + send
            Share of time in which the first-level cache had a request.
        L3_STALL L3_SUPERQ_FULL GPU_MEMORY_REQUEST_QUEUE_FULL = SendStall
            Share of time in which a queue on the way to memory was full.
    """),
    **_recipes("Memory", "count", "bytes", """
        GPU_MEMORY_BYTE_READ GtiReadThroughput = read*64
            Bytes read from the GPU's memory.
        GPU_MEMORY_BYTE_WRITE GtiWriteThroughput = write*64
            Bytes written to the GPU's memory.
        SYSMEM_BYTE_READ = pcie_read*64
            Bytes read from the host's memory over PCIe.
        SYSMEM_BYTE_WRITE = pcie_write*64
            Bytes written to the host's memory over PCIe.
    """),
    **_recipes("Memory", "per_ns", "GBpS", """
        GPU_MEMORY_BYTE_READ_RATE = read*64
            Bandwidth of reads from the GPU's memory.
        GPU_MEMORY_BYTE_WRITE_RATE = write*64
            Bandwidth of writes to the GPU's memory.
    """),
    **_recipes("Memory", "count", "events", """
        GPU_MEMORY_READ GPU_MEMORY_L3_READ GPU_MEMORY_64B_TRANSACTION_READ = read
            Reads of 64 bytes from the GPU's memory.
        GPU_MEMORY_WRITE GPU_MEMORY_L3_WRITE GPU_MEMORY_64B_TRANSACTION_WRITE = write
            Writes of 64 bytes to the GPU's memory.
        SYSMEM_TRANSACTION_READ = pcie_read
            Reads of 64 bytes from the host's memory over PCIe.
        SYSMEM_TRANSACTION_WRITE = pcie_write
            Writes of 64 bytes to the host's memory over PCIe.
        TLB_MISS = read/1024 + write/1024
            Misses in the cache of page addresses.
    """),
    **_unused("count", "percent", "ResultUncertainty"),
    **_unused("count", "events", """
        IA_VERTEX ASYNC_GPGPU_THREADGROUP_COUNT RASTERIZER_SAMPLE_OUTPUT COMPRESSOR_INPUT COMPRESSOR_OUTPUT
        COMMAND_PARSER_RENDER_ENGINE_DISPATCH_KERNEL_COUNT COPY_ENGINE_READ_REQUEST COPY_ENGINE_WRITE_REQUEST
        LOAD_STORE_CACHE_PARTIAL_WRITE_COUNT SLM_BANK_CONFLICT_COUNT L3_ATOMIC_ACCESS
        XVE_LOAD_STORE_CACHE_ATOMIC_MESSAGE_COUNT XVE_SLM_ATOMIC_MESSAGE_COUNT XVE_SLM_FENCE_MESSAGE_COUNT
        GPU_MEMORY_32B_TRANSACTION_READ GPU_MEMORY_32B_TRANSACTION_WRITE
        HOST_TO_GPUMEM_TRANSACTION_READ HOST_TO_GPUMEM_TRANSACTION_WRITE
        AMFS_L3_ACCESS AMFS_L3_HIT AMFS_L3_WRITE COLOR_L3_ACCESS COLOR_L3_HIT ICACHE_L3_HIT ICACHE_L3_READ
        SAMPLER_L3_HIT SAMPLER_L3_READ Z_L3_ACCESS Z_L3_HIT
    """),
    **_unused("tile_share", "percent", """
        RenderBusy RenderAndComputeBusy COMMAND_PARSER_COPY_ENGINE_BUSY COMMAND_PARSER_RENDER_ENGINE_BUSY
        COPY_ENGINE_REQUEST_STALL THREAD_DISPATCH_QUEUE0_STALL THREAD_DISPATCH_QUEUE1_ACTIVE
        THREAD_DISPATCH_QUEUE1_STALL THREADGROUP_DISPATCH_QUEUE0_RESOURCE_STALL
        THREADGROUP_DISPATCH_QUEUE1_RESOURCE_STALL THREADGROUP_DISPATCH_QUEUE1_INPUT_AVAILABLE
    """),
    **_unused("count", "bytes", """
        HOST_TO_GPUMEM_BYTE_READ HOST_TO_GPUMEM_BYTE_WRITE SAMPLER_L3_BYTE_READ SCALEUP_DATA_BYTE_RECEIVE
        SCALEUP_DATA_BYTE_TRANSMIT STACK_TO_STACK_DATA_BYTE_RECEIVE STACK_TO_STACK_DATA_BYTE_TRANSMIT
    """),
    **_unused("count", "messages", """
        ASYNC_GPGPU_THREAD_EXIT_COUNT XVE_LOAD_STORE_CACHE_FENCE_MESSAGE_COUNT XVE_ATOMIC_ACCESS_COUNT ShaderAtomics
    """),
    **_unused("count", "threads", "VsThreads HsThreads DsThreads GsThreads PsThreads"),
    **_unused("count", "texels", "SamplerTexels SamplerTexelMisses"),
    **_unused("count", "pixels", """
        RasterizedPixels HiDepthTestFails EarlyDepthTestFails SamplesKilledInPs PixelsFailingPostPsTests
        SamplesWritten SamplesBlended
    """),
}
# fmt: on
