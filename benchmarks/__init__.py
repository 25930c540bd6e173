"""emjax beside its peers: `python -m benchmarks.NAME`. Each checks that the answers agree before it compares times."""
