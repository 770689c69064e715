"""Build and verify the recipes in model_repos/, and push them if asked."""

from pathlib import Path

from hf_tokenizers.cli.publish_script import run_publish

if __name__ == "__main__":
    run_publish(Path(__file__).resolve().parents[1] / "model_repos")
