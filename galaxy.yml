---
namespace: cpubench
name: llm
version: 0.1.0
readme: README.md
authors:
  - The cpubench.llm maintainers
description: Measure what LLM inference your CPU servers can really do, with placement proved and results graded.
license:
  - GPL-3.0-or-later
tags: [linux, infrastructure, tools, benchmark, llm, numa]
repository: https://git.example.com/cpubench/llm
dependencies: {}
build_ignore:
  - playbooks/collections
  - playbooks/results
  - results
  - build
  - benchmarks
  - tests
  - .*
