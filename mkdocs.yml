site_name: sandplug
site_description: One way for AI agents to run commands and work on files in any sandbox
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            docstring_options: { warnings: false }
nav:
  - index.md
  - upgrading.md
  - migrating.md
  - Guide:
      - config.md
      - commands.md
      - code.md
      - files.md
      - lifecycle.md
      - sessions.md
      - fleet.md
      - cli.md
      - network.md
      - security.md
  - Providers:
      - providers/index.md
      - providers/local.md
      - Images on local: providers/images.md
      - providers/docker.md
      - providers/kubernetes.md
      - providers/modal.md
      - providers/daytona.md
      - providers/e2b.md
      - providers/vertex.md
      - providers/agentkit.md
      - providers/runloop.md
      - providers/langsmith.md
  - Agents: [frameworks.md, evaluation.md, tools.md, delegation.md]
  - Extending: [testing.md, writing-a-provider.md]
  - Reference: [api.md, architecture.md, formats.md, performance.md]
