site_name: supervisor
site_dir: out/site
use_directory_urls: false  # so that it can be read from the disk
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from elsewhere
hooks: [tools/site_hook.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/pipelines.md
      - guides/formats.md
      - guides/parts.md
      - guides/shares.md
      - guides/stores.md
      - guides/tuning.md
      - guides/daemon.md
      - guides/memory.md
      - guides/services.md
      - guides/queues.md
      - guides/stacks.md
      - guides/systemd.md
      - guides/containers.md
      - guides/servers.md
      - guides/loader.md
      - guides/ranks.md
      - guides/clusters.md
      - guides/ray.md
      - guides/processes.md
      - guides/migrating.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/configuration.md
      - reference/failures.md
      - reference/copying.md
      - reference/report.md
      - reference/monitoring.md
      - reference/glossary.md
  - The project:
      - performance.md
      - design.md
      - contributing.md
