"""Study folders of empty files, and what finding makes of them."""

from neurobundles.data.finding import find_cases


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(root, *names, source="", channels=(), **options):
    """Each case's files by role, after creating empty files with these names."""
    touch(root, *names)
    return {case.id: roles(case, root) for case in find_cases(root / source, channels, **options)}


def roles(case, root):
    paths = {**case.images, **case.labels, **({"mask": case.mask} if case.mask else {})}
    return {role: path.relative_to(root).as_posix() for role, path in paths.items()}


def faults_in(source, channels=(), **options):
    return {case.id: case.error for case in find_cases(source, channels, **options) if case.error}


def skipped_in(root, channels=(), **options):
    skipped = []
    find_cases(root, channels, skipped=skipped, **options)
    assert not any(str(root) in item.what + item.reason for item in skipped)
    return {item.path.relative_to(root).as_posix(): item.reason for item in skipped}
