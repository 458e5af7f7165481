# A Cerebras CS-2, for the wse simulator. Copy it to describe a wafer of your own.
columns: 757              # the fabric in the Cerebras SDK's first GEMV tutorial; 850,000 PEs are advertised
rows: 996                 # the same
pe_kib: 48                # Zhang et al., arXiv:2409.00287
clock_mhz: 850            # Cerebras/csl-examples, benchmarks/bandwidth-test/run.py; 1,100 is advertised
lanes_16: 4               # pedronahum/cerebras-csl-skills, SKILL-SIMD.md (a third party)
lanes_32: 1               # assumed
link_bytes: 4             # 32-bit ports: Zhang et al.
io_gbit_per_sec: 1200     # assumed to be the CS-1's 12 x 100 GbE
row_cycles: 256           # assumed
server_gb: 12000          # assumed; MemoryX is sold from 1.5 TB to 1.2 PB
server_gb_per_sec: 120    # fitted
product_efficiency: 0.5   # fitted
element_cycles: 40        # fitted
launch_us: 50             # fitted
