"""A small task in Harbor's format."""

from support.trials import write


def make_harbor_task(folder, files=None, image="localhost/pairtrial-test"):
    check = 'grep -qx "$WANTED" /srv/app/answer.txt && [ -f /tests/data.txt ] && [ ! -e /solution/solve.sh ]'
    parts = {
        "task.toml": '[verifier]\ntimeout_sec = 120\nenv = { WANTED = "right" }\n',
        "instruction.md": "<!-- harbor-canary GUID 0 -->\n\nMake /srv/app/answer.txt say right, and no more.\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /srv\nWORKDIR app\nCOPY answer.txt .\n",
        "environment/answer.txt": "wrong\n",
        "tests/test.sh": f"#!/bin/bash\n({check} && echo 1 || echo 0) > /logs/verifier/reward.txt\n",
        "tests/data.txt": "",
        "solution/solve.sh": "#!/bin/bash\nsed -i s/wrong/right/ /srv/app/answer.txt\n",
    }
    return write(folder, {name: text for name, text in (parts | (files or {})).items() if text is not None})
